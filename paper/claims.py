"""The original's further claims, each read from the means of our records."""

import pandas as pd
from published import NOT_RUN, PUBLISHED, band

from equalbits.rules import ACCURACY_MARGIN, NLL_MARGIN

THEIRS = pd.DataFrame(PUBLISHED["sealed"]["arms"]).T.astype(float)
SYMBOLIC = {16: "TOPK@16", 64: "TOPK@64", 256: "TOPK@256", 1024: "TOPK@256"}  # ten scores cannot fill 1,024 bits
Reading = tuple[str, bool]  # the figures in words, and whether the claim holds


def _gap(arms: pd.DataFrame, first: str, second: str) -> pd.Series:
    """The first arm minus the second, in points, dB and nats."""
    measures = arms[["accuracy", "psnr", "nll"]] * [100, 1, 1]
    return measures.loc[first] - measures.loc[second]


def _alike(arms: pd.DataFrame, first: str, second: str) -> bool:
    """Whether the first arm has the second's accuracy, and their gap in leakage is the published one."""
    ours, theirs = _gap(arms, first, second), _gap(THEIRS, first, second)
    return abs(ours.accuracy) < ACCURACY_MARGIN and abs(ours.psnr - theirs.psnr) <= band(THEIRS.bits[first])


def every_cap(arms: pd.DataFrame) -> Reading:
    leads = [
        min(_gap(arms, topk, f"{kind}@{cap}").accuracy for kind in ("RAW", "BOT")) for cap, topk in SYMBOLIC.items()
    ]
    return ", ".join(f"{lead:+z.1f}" for lead in leads) + " points", min(leads) > -ACCURACY_MARGIN


def bottleneck(arms: pd.DataFrame) -> Reading:
    gap = _gap(arms, *(pair := ("BOT@1024", SYMBOLIC[1024])))
    return f"{gap.accuracy:+z.1f} points, {gap.psnr:+.2f} dB", _alike(arms, *pair)


def label_alone(arms: pd.DataFrame) -> Reading:
    gap = _gap(arms, *(pair := ("LAB", "TOPK@64")))
    holds = _alike(arms, *pair) and abs(gap.nll - _gap(THEIRS, *pair).nll) <= NLL_MARGIN
    return f"{gap.accuracy:+z.1f} points, {gap.psnr:+.2f} dB, {gap.nll:+.2f} nats", holds


def replicates(verdict: dict) -> Reading:
    return f"{verdict['outcome']}, {verdict['d_leak']:.2f} dB", verdict["outcome"] == "R1"


def read(arms: pd.DataFrame, replication: dict | None) -> pd.DataFrame:
    """Every claim, given the arms of the sealed study that ran and the replication's verdict."""
    whole = set(THEIRS.index) <= set(arms.index)
    rows = {
        "TOPK is at least as accurate as the better of RAW and BOT, at 16, 64, 256 and 1,024 bits": (
            every_cap(THEIRS),
            every_cap(arms) if whole else None,
        ),
        "At 1,024 bits BOT reaches TOPK's accuracy, and leaks more": (
            bottleneck(THEIRS),
            bottleneck(arms) if whole else None,
        ),
        "LAB keeps TOPK@64's accuracy and leaks less, but has a higher log loss": (
            label_alone(THEIRS),
            label_alone(arms),
        ),
        "With new seeds and a larger decoder, BOT@64 still leaks 0.5 dB more than TOPK@64 (outcome R1)": (
            replicates(PUBLISHED["replication"]),
            replicates(replication) if replication else None,
        ),
    }
    return pd.DataFrame(
        {"claim": claim, "published": theirs[0].replace("-", "−")}
        | ({"ours": ours[0].replace("-", "−"), "holds": "yes" if ours[1] else "no"} if ours else {"ours": NOT_RUN})
        for claim, (theirs, ours) in rows.items()
    ).fillna("")
