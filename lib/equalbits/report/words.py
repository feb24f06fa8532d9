"""The arms and the measures in plain words, as the terminal, the report and the paper give them."""

from typing import Any

import pandas as pd

from equalbits.analysis import tables

SENDS = {
    "RAW": "pooled features",
    "BOT": "compressed features",
    "SPARSE": "the largest features",
    "TOPK": "class scores",
    "LAB": "the class alone",
    "DOUBT": "the class and a bit of doubt",
    "POST": "the class and a coarse confidence",
    "MATCH": "a learned binary code",
    "LOCAL": "the whole model's answer",
    "PIXELS": "a tiny raw picture",
    "JPEG": "a JPEG picture",
    "WEBP": "a WebP picture",
    "CASCADE": "the class, and a picture when unsure",
}
HEADS = {"separable": "convolutional head", "full": "from the whole model"}
TRAININGS = {
    "distil": "taught by the whole model",
    "adversary": "trained against an attacker",
    "decorrelate": "trained to be unlike the image",
    "leak": "trained to leak",
    "end_to_end": "client trained too",
}
LEAKAGE = (
    "Leakage is how much better an attacker redraws an image from the message than from its true class alone, in "
    "decibels (dB): 0 is no better, and 3 is half the squared error."
)
LOG_LOSS = "Log loss is lower when the server's probabilities can be trusted more."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def sends(arm: dict[str, Any], in_detail: bool = False) -> str:
    """What an arm of `study.json` sends. The detail tells apart arms that share a format."""
    what = SENDS.get(arm["codec"], f"the custom format {arm['codec'].rpartition(':')[2]}")
    details = [HEADS.get(arm["options"].get("head"), "")] if arm["codec"] in SENDS else []
    details += [text for key, text in TRAININGS.items() if arm["training"].get(key)]
    return "; ".join(filter(None, [what, *details * in_detail]))


def leakages(summary: pd.DataFrame) -> pd.Series:
    """Each row's leakage as text. No figure is given where it would flatter."""
    text = summary["excess"].map("{:z.2f}".format).mask(summary["excess"].isna(), "not attacked")
    return text.mask(summary["arm"].isin(tables.failed_attacks(summary)), "attack failed")


def arms(summary: pd.DataFrame, study: dict[str, Any], in_detail: bool = False) -> pd.DataFrame:
    """The main table, as text."""
    rows = summary.dropna(subset="accuracy")
    bits = rows.get("mean_bits", rows["bits"])
    return pd.DataFrame(
        {
            "message": rows["arm"],
            "what it sends": [sends(study["arms"][arm], in_detail) for arm in rows["arm"]],
            "mean bits" if (bits < rows["bits"]).any() else "bits": bits.map("{:,.0f}".format),
            "accuracy": rows["accuracy"].map("{:.1%}".format),
            "log loss (nats)": rows["nll"].map("{:.3f}".format),
            "leakage (dB)": leakages(rows),
        }
    )


def change(metric: str, mean: float, low: float, high: float) -> str:
    """A stored difference as the first arm minus the second, so that leakage keeps its sign, with its interval."""
    sign, style = {"accuracy": (1, "+z.1f"), "leak": (-1, "+z.2f"), "nll": (-1, "+z.3f")}[metric]
    bounds = sorted([sign * low, sign * high])
    return f"{sign * mean:{style}} ({bounds[0]:{style}} to {bounds[1]:{style}})".replace("-", "−")
