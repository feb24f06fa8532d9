"""The paper's only source of numbers: verified records, and the named outputs of their executed notebooks."""

import base64
import io
import re
from pathlib import Path
from typing import Any

import pandas as pd

from equalbits import files, paths
from equalbits.analysis import tables
from equalbits.report import show
from equalbits.runs import record
from equalbits.runs.results import Results

FIGURES = Path("_figures")


def say(*sentences: str) -> None:
    text = " ".join(filter(None, sentences))
    print(re.sub(r"(?<=[ (])-(?=\d)", "−", text), end="\n\n")


def table(rows: pd.DataFrame | str, label: str, caption: str) -> None:
    say(rows if isinstance(rows, str) else show.markdown(rows))
    say(f": {caption} {{#tbl-{label}}}")


class Record(Results):
    def __init__(self, folder: Path) -> None:
        record.require_intact(folder)
        super().__init__(folder)
        self.name, self.rows, self.arms = folder.name, self.arms, self.summary.set_index("arm")
        self.facts = [files.read_json(folder / f"scores/seed-{seed}.json") for seed in self.study["seeds"]]
        self.comparisons = self.comparisons.fillna({"attacker": ""})
        kind = "preregistered" if self.study["preregistration"] else "exploratory"
        # Said under every figure and table, so that none can be quoted without it.
        self.source = f"From `{self.name}` ({kind}). {self.verdict['caveat']}".strip()

    def has(self, arm: str) -> bool:
        return arm in self.arms.index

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

    def output(self, notebook: str, name: str) -> dict[str, Any] | None:
        cells = files.read_json(self.folder / f"{notebook}.ipynb")["cells"]
        outputs = (output for cell in cells for output in cell.get("outputs", []))
        return next((output["data"] for output in outputs if output["metadata"].get("name") == name), None)

    def words(self) -> str:
        return "".join((self.output(paths.VERDICT, "verdict") or {})["text/markdown"])

    def table(self, notebook: str, name: str, caption: str) -> None:
        if data := self.output(notebook, name):
            table("".join(data["text/markdown"]), f"{self.name}-{name}", f"{caption} {self.source}")

    def lift(self, notebook: str, name: str, caption: str, width: int = 90) -> None:
        if data := self.output(notebook, name):
            self._place(base64.b64decode(data["image/png"]), name, caption, width)

    def tradeoff(self, caption: str, width: int) -> None:
        """The verdict's figure, drawn anew."""
        self.draw(self.figure(), "tradeoff", caption, width)

    def draw(self, figure: Any, name: str, caption: str, width: int) -> None:
        """Place a figure that was drawn from the summary. Its metadata hold that table's hash."""
        png = io.BytesIO()
        figure.savefig(png, dpi=150, metadata={"Source": files.sha256(self.folder / "tables/summary.csv")})
        self._place(png.getvalue(), name, caption, width)

    def _place(self, png: bytes, name: str, caption: str, width: int) -> None:
        files.write(path := FIGURES / f"{self.name}-{name}.png", png)
        say(f"![{caption} {self.source}]({path}){{#fig-{self.name}-{name} width={width}%}}")


def load() -> dict[str, Record]:
    """Every record. One that does not verify stops the render."""
    folders = [
        path for path in sorted(paths.outputs().glob("[!.]*")) if path.is_dir() and path.name not in ("runs", "parts")
    ]
    return {folder.name: Record(folder) for folder in folders}
