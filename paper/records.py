"""The paper's only source of numbers: verified records, and the named outputs of their executed notebooks.

A method that gives a gap without its sign asserts the direction that the sentence around it claims.
"""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from equalbits import files, paths
from equalbits.analysis import tables
from equalbits.report import figures, show, words
from equalbits.runs import record
from equalbits.runs.results import Results

FIGURES = Path("_figures")
UNITS = {"accuracy": (".1f", "points"), "leak": (".2f", "dB"), "nll": (".3f", "nats")}


def table(rows: pd.DataFrame) -> None:
    print(show.markdown(rows))


def percent(share: float, digits: int = 0) -> str:
    return f"{share:.{digits}%}"


def decibels(value: float, digits: int = 2) -> str:
    return f"{value:z.{digits}f} dB".replace("-", "−")


class Record(Results):
    def __init__(self, folder: Path) -> None:
        record.require_intact(folder)
        super().__init__(folder)
        self.name, self.rows, self.arms = folder.name, self.arms, self.summary.set_index("arm")
        self.facts, self.comparisons = tables.load_facts(folder), self.comparisons.fillna({"attacker": ""})
        self.seeds = len(self.facts)

    def has(self, arm: str) -> bool:
        return arm in self.arms.index

    def accuracy(self, arm: str) -> str:
        return percent(self.arms.accuracy[arm], 1)

    def leakage(self, arm: str, digits: int = 2) -> str:
        return decibels(self.arms.excess[arm], digits)

    def loss(self, arm: str) -> str:
        return f"{self.arms.nll[arm]:.3f}"

    def bits(self, arm: str) -> str:
        return f"{self.arms.get('mean_bits', self.arms.bits)[arm]:,.0f}"

    def difference(self, pair: Any, metric: str, attacker: str | None = None, interval: str | None = None) -> Any:
        """A row of the comparisons, or None. By default, under the counted attackers and the study's interval."""
        attacker = attacker or (tables.COUNTED if metric in ("leak", "ssim") else "")
        key = [*pair, metric, attacker, interval or self.verdict["interval"]]
        rows = self.comparisons[(self.comparisons.iloc[:, :5] == key).all(axis=1)]
        return None if rows.empty else rows.iloc[0]

    def mended(self, pair: Any, metric: str, attacker: str | None = None) -> Any:
        """A row under today's default interval. In format 1 the stored one can be narrower than that over images."""
        row, crossed = (self.difference(pair, metric, attacker, kind) for kind in ("images", "crossed"))
        if crossed is not None:
            row = row.copy()
            row["low"], row["high"] = min(row.low, crossed.low), max(row.high, crossed.high)
        return row

    def lead(self, first: str, second: str, metric: str) -> str:
        """By how much the first arm is more accurate, leaks less, or has the lower log loss."""
        (style, unit), column = UNITS[metric], {"accuracy": -100 * self.arms.accuracy, "leak": self.arms.psnr}
        costs = column.get(metric, self.arms.nll)
        assert costs[first] < costs[second], f"{first} does not lead {second} on {metric}"
        return f"{costs[second] - costs[first]:{style}} {unit}"

    def span(self, pair: Any, metric: str) -> str:
        """The interval of a lead that is sure."""
        row, (style, unit) = self.mended(pair, metric), UNITS[metric]
        assert row.low > 0, f"the interval of {pair} on {metric} holds 0"
        return f"{row.low:{style}} to {row.high:{style}} {unit}"

    def change(self, pair: Any, metric: str, unit: bool = True) -> str:
        """The first arm minus the second, with its interval."""
        row = self.mended(pair, metric)
        text = words.change(metric, row["mean"], row.low, row.high)
        return text.replace(" (", f" {UNITS[metric][1]} (") if unit else text

    def arms_table(self, names: Sequence[str] = ()) -> pd.DataFrame:
        rows = words.arms(self.summary, self.study).drop(columns="what it sends").set_index("message", drop=False)
        return rows.loc[list(names) or rows.index]

    def changes_table(self, steps: dict[str, tuple[str, str]]) -> pd.DataFrame:
        columns = {"accuracy (points)": "accuracy", "log loss (nats)": "nll", "leakage (dB)": "leak"}
        return pd.DataFrame(
            {"change": step} | {name: self.change(pair, metric, unit=False) for name, metric in columns.items()}
            for step, pair in steps.items()
        )

    def output(self, notebook: str, name: str) -> dict[str, Any]:
        """An output of one of the first seed's notebooks."""
        return show.output(self.folder / f"seed-{self.study['seeds'][0]}/{notebook}.ipynb", name)

    def save_panel(self) -> None:
        """Save the originals and their redrawings, without the white around them."""
        panel = Image.open(io.BytesIO(base64.b64decode(self.output(paths.ATTACKERS, "panel")["image/png"])))
        FIGURES.mkdir(exist_ok=True)
        panel.crop(panel.convert("L").point(lambda grey: grey < 240).getbbox()).save(FIGURES / f"{self.name}-panel.png")

    def save(self, name: str, figure: Any) -> None:
        """Save a chart that was drawn from the summary. Its metadata hold that table's hash."""
        source = files.sha256(self.folder / "tables/summary.csv")
        files.write(FIGURES / f"{self.name}-{name}.svg", figures.svg(figure, Source=source))

    def in_words(self, names: dict[str, str]) -> Any:
        """Accuracy against leakage for a few arms, each under a name that needs no table."""
        rows = self.arms.loc[[*names, "FY"]].rename(names).reset_index()
        return figures.tradeoff(rows, "")


def load() -> dict[str, Record]:
    """Every record. One that does not verify stops the render."""
    folders = [
        path for path in sorted(paths.outputs().glob("[!.]*")) if path.is_dir() and path.name not in ("runs", "parts")
    ]
    return {folder.name: Record(folder) for folder in folders}
