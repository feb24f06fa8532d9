"""A verdict in plain sentences: who won on what, how sure that is, and what would settle it if it is open."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from equalbits import paths, rules
from equalbits.analysis import tables, verdict
from equalbits.report import words
from equalbits.rules import Difference
from equalbits.study.settings import NAMED

MOST_SEEDS = 20  # that are worth advising
LARGE_TAIL = 0.1  # of the images


@dataclass(frozen=True)
class Axis:
    name: str
    key: tuple[str, str]  # its metric and attacker in the comparisons
    read: Callable[[Difference], str]
    margin: str
    size: str
    better: str  # with places for an adverb and for an amount
    worse: str
    same: str
    level: str  # for an interval that holds 0 and is narrow enough

    def stated(self, lead: float, adverb: str = "", amount: str = "") -> str:
        return " ".join((self.better if lead >= 0 else self.worse).format(adverb, amount).split())

    def amount(self, lead: float) -> str:
        size = self.size.format(abs(lead))
        return self.same if size == self.size.format(0) else self.stated(lead, amount=size)

    def sure(self, first: str, d: Difference) -> str:
        """What the interval allows, with no signed number."""
        near, far = (self.size.format(bound) for bound in sorted([abs(d.low), abs(d.high)]))
        if d.low > 0 or d.high < 0:
            said = f"{first} {self.stated(d.mean, 'clearly')}, by {near.split()[0]} to {far}"
            small = self.read(d) == "L=" or (self.read(d) == "A+" and d.mean < rules.ACCURACY_MARGIN)
            return f"{said}, which is under the {self.margin} that counts." if small else f"{said}."
        if not self.is_open(d) and not (self.read(d) == "A+" and d.mean >= rules.ACCURACY_MARGIN):
            return self.level.format(first)
        behind = self.size.format(-d.low if d.mean >= 0 else d.high)
        adverb = "probably" if min(-d.low, d.high) < (d.high - d.low) / 3 else "perhaps"
        return f"{first} {self.stated(d.mean, adverb)}, but the gap could be {behind} the other way."

    def is_open(self, d: Difference) -> bool:
        return self.read(d).endswith("?")

    def remedy(self, d: Difference, over_images: Difference) -> str:
        """Why this axis is open and what would settle it, going by the spread that was seen."""
        subject, count = f"{self.name.capitalize()} is open, because", len(d.seeds)
        if self.is_open(replace(d, low=d.mean, high=d.mean)):
            return f"{subject} the seeds disagree on who is ahead. Longer training or more images may make them agree."
        for seeds in range(count + 1, MOST_SEEDS + 1) if count > 1 else ():
            of_seeds = stdtrit(seeds - 1, 0.975) * np.std(d.seeds, ddof=1) / seeds**0.5
            half = float(np.hypot(of_seeds, (over_images.high - over_images.low) / 2))
            if not self.is_open(replace(d, low=d.mean - half, high=d.mean + half)):
                return (
                    f"{subject} {count} seeds are too few to tell whether the gap reaches the {self.margin} that "
                    f"counts. About {seeds} would settle it: add them to `seeds`, and only the new ones train."
                )
        return (
            f"{subject} these images cannot tell whether the gap reaches the {self.margin} that counts. More seeds "
            "alone would hardly help: add more images, for training and for testing."
        )


ACCURACY = Axis(
    "accuracy",
    ("accuracy", ""),
    rules.accuracy_reading,
    f"{rules.ACCURACY_MARGIN:g} point",
    "{:.1f} points",
    "is {} {} more accurate",
    "is {} {} less accurate",
    "is as accurate",
    "{} loses less than a point of accuracy, if any.",
)
LEAKAGE = Axis(
    "leakage",
    ("leak", tables.COUNTED),
    rules.leak_reading,
    f"{rules.LEAK_MARGIN} dB",
    "{:.2f} dB",
    "{} leaks {} less",
    "{} leaks {} more",
    "leaks as much",
    f"Any gap in leakage is under the {rules.LEAK_MARGIN} dB that counts.",
)


def winners(first: str, second: str, accuracy: Difference, leak: Difference | None) -> str:
    """Who won on what, by the sealed rule. `leak` is None if it cannot be compared."""
    ahead = accuracy.low > 0 and accuracy.mean >= rules.ACCURACY_MARGIN
    right = {"A+": first if ahead else "", "A-": second}.get(rules.accuracy_reading(accuracy))
    quiet = leak and {"L+": first, "L=": "", "L-": second}.get(rules.leak_reading(leak))
    if right and right == quiet:
        return f"{right} wins on accuracy and on leakage."
    if right == "" and quiet == first:
        return f"{first} wins on leakage and keeps the accuracy."
    kept = "Accuracy is open." if right is None else f"{first} keeps the accuracy."
    drawn = "Leakage is a draw." if quiet == "" else "Leakage is open." if leak else "Leakage cannot be compared."
    said = [f"{right} wins on accuracy." if right else kept, f"{quiet} wins on leakage." if quiet else drawn]
    return " ".join(said[::-1] if quiet and not right else said)


def gaps(decided: dict[str, Any]) -> str:
    """How a verdict's first arm compares with its second."""
    return f"{ACCURACY.amount(decided['d_accuracy'])} and {LEAKAGE.amount(decided['d_leak'])}"


class Finding:
    """`decided` and `study` are the contents of verdict.json and study.json."""

    def __init__(
        self, decided: dict[str, Any], study: dict[str, Any], summary: pd.DataFrame, comparisons: pd.DataFrame
    ) -> None:
        self.decided, self.study, self.summary = decided, study, summary.dropna(subset="accuracy")
        self.first, self.second = pair = study["primary"]
        self.failed = tables.failed_attacks(summary)
        self.found, self.over_images = (
            verdict.measured(comparisons, pair, kind) for kind in (decided["interval"], "images")
        )
        self.blind = bool({*pair} & {*self.failed})
        self.axes = [] if not decided["valid"] else [ACCURACY] if self.blind else [ACCURACY, LEAKAGE]

    @property
    def headline(self) -> str:
        if not self.axes or (self.decided["rule"] == "replication" and not self.blind):
            return self.decided["sentence"]
        return winners(
            self.first, self.second, self.found[ACCURACY.key], None if self.blind else self.found[LEAKAGE.key]
        )

    @property
    def sizes(self) -> list[str]:
        if not self.axes:
            return []
        ours, theirs = (f"{words.sends(self.study['arms'][arm])} ({arm})" for arm in (self.first, self.second))
        accuracy, *leak = (axis.amount(self.found[axis.key].mean) for axis in self.axes)
        than = "as" if accuracy == ACCURACY.same else "than"
        said = [f"Sending {ours} {accuracy} {than} sending {theirs}{''.join(f', and {each}' for each in leak)}."]
        if self.blind:
            return [*said, self.decided["sentence"]]
        tails = self.summary.set_index("arm").reindex(self.study["primary"], columns=["tail"])["tail"]
        if tails.min() >= LARGE_TAIL:  # a low mean must not pass for safety
            shares = " and ".join(f"{share:.0%} with {arm}" for arm, share in tails.items())
            said.append(f"Both give some images away: the share that leak over {tables.TAIL:g} dB is {shares}.")
        return said

    @property
    def extremes(self) -> list[str]:
        """The best of all the arms on each measure, by their means."""
        rows = self.summary.set_index("arm")
        if len(rows) < 3 or not self.axes:
            return []

        def best(scores: pd.Series, style: str, what: str, pick: Callable[[pd.Series], float] = min) -> str:
            texts = scores.map(style.format)
            names = list(texts.index[texts == style.format(pick(scores))])
            listed = " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"
            return f"on {what}, {listed} ({texts[names[0]]})"

        leaks = rows["excess"].drop(self.failed).dropna()
        bests = [best(rows["accuracy"], "{:.1%}", "accuracy", max)]
        bests += [best(leaks, "{:z.2f} dB", "leakage")] if len(leaks) else []
        bests += [best(rows.get("mean_bits", rows["bits"]), "{:,.0f} bits", "length")]
        said = [f"The best of all {len(rows)} messages, going by means alone: {'; '.join(bests)}."]
        if better := tables.beaten_by(self.summary)[self.summary["arm"] == self.first].item():
            said.append(f"If log loss and secrets do not matter, {self.first} is beaten by {better}.")
        return said

    @property
    def certainty(self) -> list[str]:
        seeds = words.counted(len(self.study["seeds"]), "seed")
        over = "the test images alone" if self.decided["interval"] == "images" else f"{seeds} and the test images"
        said = [axis.sure(self.first, self.found[axis.key]) for axis in self.axes]
        said += [f"That is with 95% confidence, over {over}."] * bool(said)
        if self.decided["decoder_dependent"] and LEAKAGE in self.axes:
            said.append("The gap in leakage depends on the attacker: two disagree in sign or by over 1 dB.")
        return [*said, *filter(None, [self.decided["caveat"]])]

    @property
    def remedies(self) -> list[str]:
        """Why the result is open and what would settle it. Empty if it is settled."""
        if not self.axes:
            return ["Mend what the failed check names, and run the study again."]
        settled = self.decided["outcome"] in ("R1", "R2", "R4")
        unsure = [axis for axis in self.axes if axis.is_open(self.found[axis.key]) and not settled]
        said = [axis.remedy(self.found[axis.key], self.over_images[axis.key]) for axis in unsure]
        return said + ["Add an attacker that knows this format; docs/own-work.md shows how."] * self.blind

    def next_steps(self, folder: str = "THIS_FOLDER") -> list[str]:
        if remedies := self.remedies:
            return remedies
        if self.study["data"] in NAMED:
            return ['Ask the same question of your own photos and model: see "Your own photos" in the README.']
        return [
            "Choose a message from the table, and export it for your device and server:",
            f"`{'' if paths.INSTALLED else './run '}equalbits export {folder} MESSAGE --to DIR`",
        ]

    def secrets(self, told: pd.DataFrame, most: int = 3) -> list[str]:
        """A sentence for each of the secrets that the primary pair gives away most."""
        if told.empty:
            return []
        rows = told.set_index(["secret", "arm"])
        gains = told[told["arm"].isin(self.study["primary"])].groupby("secret")["gain"].max()
        return [
            f"A small classifier names the secret “{name}” {rows['accuracy'][name, self.first]:.0%} of the time from "
            f"{self.first}, {rows['accuracy'][name, self.second]:.0%} from {self.second}, and "
            f"{rows['baseline'][name, self.first]:.0%} from the true class alone."
            for name in gains.nlargest(most).index
        ]
