"""How well each arm's message tells each secret, as tables."""

import numpy as np
import pandas as pd

from equalbits import intervals
from equalbits.analysis.tables import SeedScores
from equalbits.datasets.secrets import balanced
from equalbits.study import Study


def stored(values: np.ndarray, groups: np.ndarray | None, guesses: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Whether each guess is right. Rows are sorted by the secret, so that no record says which image has what."""
    rows = np.flatnonzero(values >= 0)
    rows = rows[values[rows].argsort(kind="stable")]
    arrays = {"values": values[rows]} | {
        f"{arm}/correct": guess[rows] == values[rows] for arm, guess in guesses.items()
    }
    if groups is not None:
        _, firsts, places = np.unique(groups[rows], return_index=True, return_inverse=True)
        arrays["groups"] = firsts[places]
    return arrays


def _shares(seed: SeedScores, index: int, arm: str) -> np.ndarray:
    values, groups = seed[f"secrets/{index}/values"], seed.scores.get(f"secrets/{index}/groups")
    return intervals.by_group(balanced(seed[f"secrets/{index}/{arm}/correct"], values), groups)


def _estimates(ours: np.ndarray, baseline: np.ndarray, kind: str) -> dict[str, float]:
    """From (seeds, images) arrays: the accuracy, and its gain over the label alone, each with its interval."""
    own, gain = intervals.interval(np.stack([ours, ours - baseline]), kind if len(ours) > 1 else "images")
    found = {"accuracy": ours.mean(), "low": max(0, own[0]), "high": min(1, own[1]), "baseline": baseline.mean()}
    return found | {"gain": (ours - baseline).mean(), "gain_low": gain[0], "gain_high": gain[1]}


def table(seeds: list[SeedScores]) -> pd.DataFrame:
    """A row for each seed, secret and arm."""
    rows = [
        {"seed": seed.facts["seed"], "arm": arm, "secret": name}
        | _estimates(_shares(seed, index, arm)[None], _shares(seed, index, "FY")[None], "images")
        | {"chance": 1 / len(np.unique(seed[f"secrets/{index}/values"])), **facts["arms"][arm]}
        | {"kind": facts["kind"], "images": len(seed[f"secrets/{index}/values"])}
        | {key: facts[key] for key in ("empty", "unseen")}
        for seed in seeds
        for index, (name, facts) in enumerate(seed.facts.get("secrets", {}).items())
        for arm in seed.facts["arms"]
    ]
    return pd.DataFrame(rows).astype({"ceiling": float} if rows else {})


def summary(seeds: list[SeedScores], rows: pd.DataFrame, study: Study) -> pd.DataFrame:
    """A row for each secret and arm, over its seeds. Those that tested other images have only a t interval."""
    found = []
    for (name, arm), own in rows.groupby(["secret", "arm"], sort=False) if len(rows) else ():
        index, used = [*study.secrets].index(str(name)), [seed for seed in seeds if arm in seed.facts["arms"]]
        shares = [[_shares(seed, index, str(each)) for seed in used] for each in (arm, "FY")]
        if alike := all(
            np.array_equal(seed[f"secrets/{index}/values"], used[0][f"secrets/{index}/values"]) for seed in used
        ):
            ours, baseline = map(np.stack, shares)
        else:
            ours, baseline = (np.array([[each.mean()] for each in side]) for side in shares)
        means = own[["chance", "ceiling", "empty", "unseen"]].mean(skipna=False).to_dict()
        found.append(
            {"secret": name, "arm": arm} | _estimates(ours, baseline, study.interval if alike else "student") | means
        )
    return pd.DataFrame(found)
