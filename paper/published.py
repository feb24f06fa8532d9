"""Each figure of the original study beside ours."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from records import Record

from equalbits import files

PUBLISHED = files.read_json(Path(__file__).with_name("published.json"))
PAIR = ("TOPK@64", "BOT@64")
DIGITS = {"bits": 0, "accuracy": 4, "nll": 3, "psnr": 3, "ssim": 3}
NOT_RUN = "not run"


def _text(value: Any, digits: int = 3) -> str:
    if isinstance(value, list):
        return ", ".join(_text(each, digits) for each in value)
    return NOT_RUN if value is None else value if isinstance(value, str) else f"{value:.{digits}f}"


def _part(row: Any, part: str) -> Any:
    if row is None:
        return None
    parts = {"": row["mean"], "ci": [row["low"], row["high"]], "seeds": [float(seed) for seed in row["seeds"].split()]}
    return parts[part]


def _headlines(ours: Record) -> dict[str, Any]:
    """Our figures, under the keys of published.json."""
    found = {
        f"d_{metric}_{part}".rstrip("_"): _part(ours.difference(PAIR, metric), part)
        for metric in ("accuracy", "leak")
        for part in ("", "ci", "seeds")
    }
    return found | {
        "hours": ours.manifest["wall_seconds"] / 3600,
        "attacker": ours.study["leakage"],
        "outcome": ours.verdict["outcome"],
        "d_leak_first_seed_decoder_l": _part(ours.difference(PAIR, "leak", "Decoder-L"), ""),
        "d_nll_lab_minus_topk64": _part(ours.difference(("TOPK@64", "LAB"), "nll"), ""),
        "d_ssim": _part(ours.difference(PAIR, "ssim"), ""),
        "network_dev_accuracy": [seed["dev"]["network_accuracy"] for seed in ours.facts],
        "d_leak_ci_images_only": _part(ours.difference(PAIR, "leak", interval="images"), "ci"),
        "d_leak_ci_student_t": _part(ours.difference(PAIR, "leak", interval="student"), "ci"),
        "d_leak_decoder_s": _part(ours.difference(PAIR, "leak", "Decoder-S"), ""),
        "d_leak_nine_seeds_decoder_s": _part(ours.difference(PAIR, "leak", "Decoder-S pooled"), ""),
    }


def agrees(theirs: dict[str, Any], ours: Any) -> bool:
    """The preregistered bands: a point of accuracy, and 0.15 dB, or 0.30 dB above 64 bits."""
    band = 0.15 if theirs["bits"] <= 64 else 0.30
    close = theirs["psnr"] is None or abs(ours["psnr"] - theirs["psnr"]) <= band
    return bool(close and abs(ours["accuracy"] - theirs["accuracy"]) <= 0.01)


def arms_beside(name: str, ours: Record) -> pd.DataFrame:
    """Each published arm that ran, with our figure and then the published one in brackets."""
    theirs = {arm: figures for arm, figures in PUBLISHED[name]["arms"].items() if ours.has(arm)}
    return pd.DataFrame(
        {"arm": arm}
        | {
            key: f"{_text(ours.arms[key][arm], DIGITS[key])} ({_text(value, DIGITS[key])})"
            for key, value in figures.items()
            if key != "bits" and value is not None
        }
        | {"agrees": agrees(figures, ours.arms.loc[arm])}
        for arm, figures in theirs.items()
    )


def unrun(sealed: Record) -> list[str]:
    """The parts of the published sealed study that a record of it lacks."""
    first = sealed.facts[0]["arms"]
    arms = [arm for arm in PUBLISHED["sealed"]["arms"] if not sealed.has(arm)]
    ran = {
        f"the arms {', '.join(arms)}, with every secondary row that has one of them": not arms,
        "the choice among candidates, for which the published choices stand in": len(first[PAIR[1]]["candidates"]) > 1,
        "Decoder-L, and so the check for decoder dependence": "Decoder-L" in first[PAIR[0]]["attacks"],
        "the repeats of Decoder-S": "Decoder-S-2" in first[PAIR[0]]["attacks"],
        "the three probes": bool(sealed.study["probes"]),
    }
    return [part for part, done in ran.items() if not done]


def _rows(name: str, ours: Record | None) -> Iterator[list[Any]]:
    theirs, headlines = PUBLISHED[name], _headlines(ours) if ours else {}
    for key in (key for key in theirs if key not in ("arms", "secondary")):
        label = key.replace("d_", "Δ ", key.startswith("d_")).replace("_ci", " interval").replace("_", " ")
        digits = 4 if key in ("d_ssim", "network_dev_accuracy") else 2 if key.startswith(("d_acc", "hours")) else 3
        yield [label, _text(theirs[key], digits), _text(headlines.get(key), digits), None]
    for arm, figures in theirs["arms"].items():
        keys = [key for key in figures if figures[key] is not None]
        mine = ours.arms.loc[arm] if ours and ours.has(arm) else None
        texts = [
            NOT_RUN if row is None else ", ".join(_text(row[k], DIGITS[k]) for k in keys) for row in (figures, mine)
        ]
        yield [f"{arm}: {', '.join(keys)}", *texts, None if mine is None else agrees(figures, mine)]
    readings = ours.readings.to_dict("records") if ours else []
    for pair in theirs.get("secondary", []):
        mine = next((row for row in readings if (row["first"], row["second"]) == (pair["first"], pair["second"])), None)
        texts = [f"{r['d_accuracy']:.2f}, {r['d_leak']:.3f}, {r['outcome']}" if r else NOT_RUN for r in (pair, mine)]
        yield [f"{pair['first']} against {pair['second']}", *texts, None]


def beside(sealed: Record, replication: Record | None) -> pd.DataFrame:
    rows = [
        ["both", key, _text(value, 4), _text(sealed.arms["psnr"][key], 4), None]
        for key, value in PUBLISHED["floors"].items()
    ]
    rows += [
        [name, *row] for name, ours in (("sealed", sealed), ("replication", replication)) for row in _rows(name, ours)
    ]
    return pd.DataFrame(rows, columns=["study", "figure", "published", "ours", "agrees"])
