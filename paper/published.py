"""Each figure of the original study beside ours."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from records import Record

from equalbits import files

PUBLISHED = files.read_json(Path(__file__).with_name("published.json"))
PAIR = ("TOPK@64", "BOT@64")
MEASURES = {
    "bits": "{:,.0f} bits",
    "accuracy": "{:.2%}",
    "nll": "{:.3f} nats",
    "psnr": "{:.3f} dB",
    "ssim": "SSIM {:.3f}",
}
HEADLINES = {  # a key of published.json: its name and digits
    "hours": ("time of the rows that ran (hours)", 1),
    "attacker": ("attacker", 0),
    "outcome": ("outcome", 0),
    "d_accuracy": ("accuracy gap (points)", 2),
    "d_accuracy_ci": ("its interval (points)", 2),
    "d_accuracy_seeds": ("accuracy gap by seed (points)", 2),
    "d_leak": ("PSNR gap (dB)", 3),
    "d_leak_ci": ("its interval (dB)", 3),
    "d_leak_seeds": ("PSNR gap by seed (dB)", 3),
    "d_leak_ci_images_only": ("its interval over images alone (dB)", 3),
    "d_leak_ci_student_t": ("its interval over seeds alone (dB)", 3),
    "d_leak_first_seed_decoder_l": ("PSNR gap under Decoder-L, first seed (dB)", 3),
    "d_leak_decoder_s": ("PSNR gap under Decoder-S (dB)", 3),
    "d_leak_nine_seeds_decoder_s": ("the same over both studies' seeds (dB)", 3),
    "d_nll_lab_minus_topk64": ("log loss of LAB minus TOPK@64 (nats)", 3),
    "d_ssim": ("SSIM gap", 4),
    "network_dev_accuracy": ("whole network's dev accuracy by seed (share of 1)", 4),
}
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


def band(bits: float) -> float:
    """The preregistered distance from a published PSNR, in dB."""
    return 0.15 if bits <= 64 else 0.30


def agrees(theirs: dict[str, Any], ours: Any) -> bool:
    """Whether an arm is within a point of the published accuracy, and within the band of its PSNR."""
    close = theirs["psnr"] is None or abs(ours["psnr"] - theirs["psnr"]) <= band(theirs["bits"])
    return bool(close and abs(ours["accuracy"] - theirs["accuracy"]) <= 0.01)


def arms_beside(ours: Record) -> pd.DataFrame:
    """Each arm of the sealed study that ran, on the paper's own scale of leakage."""
    theirs, floor = PUBLISHED["sealed"]["arms"], PUBLISHED["floors"]["FY"]
    return pd.DataFrame(
        {"message": arm, "accuracy": ours.accuracy(arm), "published accuracy": f"{theirs[arm]['accuracy']:.1%}"}
        | {
            "leakage (dB)": f"{ours.arms.excess[arm]:.2f}",
            "published leakage (dB)": f"{theirs[arm]['psnr'] - floor:.2f}",
        }
        for arm in ours.study["arms"]
    )


def _rows(name: str, ours: Record | None) -> Iterator[list[str]]:
    theirs, headlines = PUBLISHED[name], _headlines(ours) if ours else {}
    for key in (key for key in theirs if key not in ("arms", "secondary")):
        label, digits = HEADLINES[key]
        yield [label, _text(theirs[key], digits), _text(headlines.get(key), digits)]
    for arm, figures in theirs["arms"].items():
        style = ", ".join(MEASURES[key].replace("{", "{" + key) for key in figures if figures[key] is not None)
        mine = ours.arms.loc[arm] if ours and ours.has(arm) else None
        band = "" if mine is None else "agrees" if agrees(figures, mine) else "does not agree"
        yield [arm, style.format(**figures), NOT_RUN if mine is None else f"{style.format(**mine)}: {band}"]
    readings = ours.readings.to_dict("records") if ours else []
    for pair in theirs.get("secondary", []):
        mine = next((row for row in readings if (row["first"], row["second"]) == (pair["first"], pair["second"])), None)
        style = "{d_accuracy:.2f} points, {d_leak:.3f} dB, {outcome}"
        yield [
            f"{pair['first']} against {pair['second']}",
            *(style.format(**r) if r else NOT_RUN for r in (pair, mine)),
        ]


def beside(name: str, ours: Record | None) -> pd.DataFrame:
    """Every figure of one of the two published studies."""
    rows = list(_rows(name, ours))
    for key, label in (("F0", "mean image"), ("FY", "true class's mean image")) if ours and name == "sealed" else ():
        assert ours
        rows.append([f"PSNR of the {label} (dB)", _text(PUBLISHED["floors"][key], 4), _text(ours.arms.psnr[key], 4)])
    return pd.DataFrame(rows, columns=["figure", "published", "ours"])
