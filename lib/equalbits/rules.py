"""The rules that turn differences between two arms into an outcome. The tables are in docs/statistics.md.

A positive difference always favours the first arm: it is more accurate, leaks less, or has the lower NLL.
"""

from dataclasses import dataclass

ACCURACY_MARGIN = 1.0  # points
DISTINCT = 0.9  # of the messages; beyond this share, nearly all differ
LEAK_MARGIN = 0.5  # dB
NLL_MARGIN = 0.02  # nats
DECODER_MARGIN = 1.0  # dB

SEALED_OUTCOMES = {
    ("A+", "L+"): "S",
    ("A+", "L="): "E",
    ("A+", "L-"): "X",
    ("A-", "L+"): "T",
    ("A-", "L="): "A",
    ("A-", "L-"): "A",
}

SENTENCES = {
    "S": "{first} leaks less than {second} and gives up less than a point of accuracy, if any.",
    "E": "{first} leaks about as much as {second} and gives up less than a point of accuracy, if any.",
    "X": "{first} leaks more than {second} and gives up less than a point of accuracy, if any.",
    "T": "{first} leaks less than {second}, but gives up at least a point of accuracy.",
    "A": "{first} is at least a point less accurate than {second} and leaks about as much or more.",
    "U": "The comparison of {first} with {second} is unresolved on accuracy, on leakage or on both.",
    "R1": "{first} leaks less than {second}, by an estimated 0.5 dB or more.",
    "R2": "{first} leaks less than {second}, but by an estimate under the margin of 0.5 dB.",
    "R3": "No difference in leakage is shown between {first} and {second}.",
    "R4": "{first} leaks more than {second}.",
    "void": "A validity check failed, so the study makes no claim about {first} and {second}.",
}


@dataclass(frozen=True)
class Difference:
    """A mean difference, the bounds of its 95% interval, and its mean in each seed."""

    mean: float
    low: float
    high: float
    seeds: tuple[float, ...]


def accuracy_reading(d: Difference) -> str:
    """A+ if the first arm keeps its accuracy, A- if it loses some, otherwise A?."""
    kept = d.low > -ACCURACY_MARGIN
    return _only({"A+": kept, "A-": _wins(_mirrored(d), ACCURACY_MARGIN)}, otherwise="A?")


def leak_reading(d: Difference, margin: float = LEAK_MARGIN) -> str:
    """L+ if the first arm leaks less, L- if it leaks more, L= if both leak alike, otherwise L?."""
    alike = d.low > -margin and d.high < margin
    return _only({"L+": _wins(d, margin), "L=": alike, "L-": _wins(_mirrored(d), margin)}, otherwise="L?")


def sealed_outcome(d_accuracy: Difference, d_leak: Difference, margin: float = LEAK_MARGIN) -> str:
    """S, E, X, T or A from the two readings, and U if either is open. The margin is that of leakage."""
    return SEALED_OUTCOMES.get((accuracy_reading(d_accuracy), leak_reading(d_leak, margin)), "U")


def replication_outcome(d_leak: Difference) -> str:
    """R1 to R4, from leakage alone. Single seeds have no veto here."""
    if d_leak.low > 0:
        return "R1" if d_leak.mean >= LEAK_MARGIN else "R2"
    return "R4" if d_leak.high < 0 else "R3"


def wins_on_nll(d: Difference) -> bool:
    """Whether the first arm has the lower NLL, given the second arm's NLL minus its own."""
    return _wins(d, NLL_MARGIN)


def decoder_dependent(first: float, second: float) -> bool:
    """Whether two decoders disagree on a difference in leakage, in sign or by more than 1 dB."""
    return bool(first * second < 0 or abs(first - second) > DECODER_MARGIN)


def sentence(outcome: str, first: str, second: str) -> str:
    """What an outcome of either rule, or "void", says about the two named arms."""
    if outcome not in SENTENCES:
        raise ValueError(f"Unknown outcome {outcome!r}: choose from {', '.join(SENTENCES)}.")
    return SENTENCES[outcome].format(first=first, second=second)


def _wins(d: Difference, margin: float) -> bool:
    return bool(d.mean >= margin and d.low > 0 and all(seed > 0 for seed in d.seeds))


def _mirrored(d: Difference) -> Difference:
    return Difference(-d.mean, -d.high, -d.low, tuple(-seed for seed in d.seeds))


def _only(readings: dict[str, bool], otherwise: str) -> str:
    holding = [reading for reading, holds in readings.items() if holds]
    return holding[0] if len(holding) == 1 else otherwise
