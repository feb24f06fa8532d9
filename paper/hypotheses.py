"""What preregistrations/matched.md and follow-up.md ask, read from a record."""

import pandas as pd
from records import Record

from equalbits.rules import LEAK_MARGIN

PUBLISHED, BETTER, SAME_TRAINING = "TOPK@64", "POST@6-separable", "TOPK@64-separable"
LEAST_ACCURACY, MOST_EXCESS = 0.84, 0.13
PRIMARY = {"L=": "stands", "L-": "stands", "L+": "falls", "L?": "open"}


def _symbols(ours: Record) -> list[str]:
    return [
        "Primary: TOPK@64 does not leak 0.5 dB less than MATCH@64.",
        f"Its leakage differs by {ours.change((PUBLISHED, 'MATCH@64'), 'leak')}.",
        PRIMARY[ours.verdict["leak_reading"]],
    ]


def _better(ours: Record) -> list[str]:
    better, nll = ours.arms.loc[BETTER], ours.arms.nll[PUBLISHED]
    holds = better.accuracy >= LEAST_ACCURACY and better.nll <= nll and better.excess <= MOST_EXCESS
    return [
        f"Secondary: {BETTER} has {LEAST_ACCURACY:.0%} accuracy or more, no higher log loss than {PUBLISHED}, and "
        f"a leakage of at most {MOST_EXCESS} dB.",
        f"It has {better.accuracy:.1%}, {better.nll:.3f} nats against {nll:.3f}, and {better.excess:.2f} dB.",
        "stands" if holds else "falls",
    ]


def _sources(ours: Record) -> list[str]:
    """The preregistration sets no threshold here. Each gain must exist, and owe its larger part to the named source."""
    trained, formatted = (
        {metric: ours.difference(pair, metric)["mean"] for metric in ("accuracy", "leak")}
        for pair in ((SAME_TRAINING, PUBLISHED), (BETTER, SAME_TRAINING))
    )
    holds = trained["accuracy"] > abs(formatted["accuracy"]) and formatted["leak"] > abs(trained["leak"])
    return [
        "Secondary: it owes its accuracy to head and training, and its low leakage to the format.",
        f"Head and training add {trained['accuracy']:.1f} points, and the format {formatted['accuracy']:z.1f}. They "
        f"lower leakage by {trained['leak']:.2f} and {formatted['leak']:.2f} dB.",
        "stands" if holds else "falls",
    ]


def read(ours: Record) -> pd.DataFrame:
    return pd.DataFrame([_symbols(ours), _better(ours), _sources(ours)], columns=["hypothesis", "found", "reading"])


def overturned(ours: Record) -> bool:
    """Whether TOPK@64 gains the margin over MATCH@64, or the better message leaks more than its limit."""
    return ours.verdict["d_leak"] >= LEAK_MARGIN or ours.arms.excess[BETTER] > MOST_EXCESS
