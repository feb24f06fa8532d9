"""Reading the table of comparisons by the study's rule."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from equalbits import rules
from equalbits.analysis.tables import COUNTED
from equalbits.rules import Difference
from equalbits.study import Study

SSIM_MARGIN = 0.02


def measured(comparisons: pd.DataFrame, pair: list[str], kind: str) -> dict[tuple[str, str], Difference]:
    """A pair's differences by metric and attacker. One seed has only the interval over images."""
    rows = comparisons[(comparisons["first"] == pair[0]) & (comparisons["second"] == pair[1])].fillna({"attacker": ""})
    return {
        (row["metric"], row["attacker"]): Difference(
            row["mean"], row["low"], row["high"], tuple(map(float, row["seeds"].split()))
        )
        for wanted in ("images", kind)
        for row in rows[rows["interval"] == wanted].to_dict("records")
    }


def readings(comparisons: pd.DataFrame, study: Study, failed: Sequence[str] = ()) -> pd.DataFrame:
    """Every pair under the sealed rule, the primary pair first. Only that row is a claim.

    A pair with an arm on which the attack `failed` is unresolved.
    """
    rows = []
    for pair in [study.primary, *study.secondary]:
        found = measured(comparisons, pair, study.interval)
        accuracy, nll = found["accuracy", ""], found["nll", ""]
        row: dict[str, Any] = {"first": pair[0], "second": pair[1], "d_accuracy": accuracy.mean, "d_nll": nll.mean}
        row["wins_on_nll"] = rules.wins_on_nll(nll)
        if leak := found.get(("leak", COUNTED)):
            ssim, outcome = found["ssim", COUNTED], rules.sealed_outcome(accuracy, leak)
            row |= {"d_leak": leak.mean, "outcome": outcome, "d_ssim": ssim.mean}
            row |= {"ssim_outcome": rules.sealed_outcome(accuracy, ssim, SSIM_MARGIN)}
            row |= {"db_per_point": -leak.mean / accuracy.mean if outcome == "T" else None}
            if {*pair} & {*failed}:
                row |= {"outcome": "U", "ssim_outcome": "U", "db_per_point": None}
        rows.append(row)
    return pd.DataFrame(rows)


def decide(comparisons: pd.DataFrame, checks: pd.DataFrame, study: Study, failed: Sequence[str] = ()) -> dict[str, Any]:
    kinds = list(comparisons["interval"].unique()) if len(study.seeds) > 1 else ["images"]
    found = {kind: measured(comparisons, study.primary, kind) for kind in kinds}
    outcomes = {
        "sealed": {k: rules.sealed_outcome(d["accuracy", ""], d["leak", COUNTED]) for k, d in found.items()},
        "replication": {k: rules.replication_outcome(d["leak", COUNTED]) for k, d in found.items()},
    }
    if blind := " and ".join(arm for arm in study.primary if arm in failed):
        outcomes = {"sealed": dict.fromkeys(kinds, "U"), "replication": dict.fromkeys(kinds, "R3")}
    kind, valid = study.interval if len(study.seeds) > 1 else "images", not (checks["result"] == "failed").any()
    accuracy, leak = found[kind]["accuracy", ""], found[kind]["leak", COUNTED]
    outcome = outcomes[study.rule][kind] if valid else "void"
    others = [d for (metric, by), d in found[kind].items() if metric == "leak" and by in study.attackers]
    caveats = [study.caveat, "One seed: the intervals leave out how much seeds differ." * (len(study.seeds) == 1)]
    return {
        "study": study.name,
        "first": study.primary[0],
        "second": study.primary[1],
        "outcome": outcome,
        "valid": valid,
        "sentence": f"The attack failed on {blind}, so leakage cannot be compared."
        if blind and valid
        else rules.sentence(outcome, *study.primary),
        "caveat": " ".join(filter(None, caveats)),
        "rule": study.rule,
        "interval": kind,
        **{
            f"{name}{suffix}": value
            for name, d in (("d_accuracy", accuracy), ("d_leak", leak))
            for suffix, value in (("", d.mean), ("_ci", [d.low, d.high]), ("_seeds", list(d.seeds)))
        },
        "accuracy_reading": rules.accuracy_reading(accuracy),
        "leak_reading": "L?" if blind else rules.leak_reading(leak),
        "decoder_dependent": (
            any(rules.decoder_dependent(leak.seeds[0], d.seeds[0]) for d in others) if len(others) > 1 else None
        ),
        "outcomes": outcomes if valid else None,
    }
