"""What preregistrations/flowers.md and speakers.md ask, read from their records."""

from typing import Any

import numpy as np
import pandas as pd
from records import Record

from equalbits.analysis import tables

AIM, PICTURES = 0.90, ("PIXELS", "JPEG", "WEBP")


def pictures(arms: pd.DataFrame) -> pd.DataFrame:
    return arms[arms.index.str.startswith(PICTURES)].sort_values("mean_bits")


def rival(arms: pd.DataFrame) -> Any:
    """The picture arm that reaches the aim with the fewest bits."""
    return pictures(arms).query("accuracy >= @AIM").iloc[0]


def crossing(arms: pd.DataFrame, kind: str) -> float | None:
    """The bits at which a format reaches the aim, if that lies between two of its caps."""
    rows = pictures(arms).filter(like=kind, axis=0)
    if not rows.accuracy.iloc[0] <= AIM <= rows.accuracy.iloc[-1]:
        return None
    return float(np.exp(np.interp(AIM, rows.accuracy, np.log(rows.mean_bits))))


def halves_the_bits(arms: pd.DataFrame, name: str) -> list[bool]:
    """Whether an arm reaches the aim, with at most half its rival's bits, and leaks less."""
    ours, theirs = arms.loc[name], rival(arms)
    return [ours.accuracy >= AIM, ours.mean_bits <= theirs.mean_bits / 2, ours.psnr < theirs.psnr]


def tails(ours: Record) -> pd.Series:
    """Each arm's tail, for a record whose tables lack it."""
    rows = [
        {
            arm: (seed[f"{arm}/{seed.counted(arm, 'strongest')}/psnr"] > seed["FY/floor/psnr"] + tables.TAIL).mean()
            for arm in seed.facts["arms"]
        }
        for seed in tables.load_seeds(ours.folder)
    ]
    return pd.DataFrame(rows).mean()


def keeps_and_hides(arms: pd.DataFrame, speaker: pd.Series, name: str) -> list[bool]:
    """Whether an arm keeps TOPK's accuracy, beats LAB's log loss, and names the speaker little more than LAB does."""
    accurate = arms.accuracy[name] >= arms.accuracy["TOPK@64"] - 0.01
    return [accurate, arms.nll[name] < arms.nll["LAB"], speaker[name] <= speaker["LAB"] + 0.05]
