"""A finished run or a record, as data frames."""

from pathlib import Path
from typing import TYPE_CHECKING

from equalbits import files, paths
from equalbits.analysis import tables
from equalbits.files import Refusal
from equalbits.runs import record

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results:
    """The tables of docs/record.md as data frames, and `study`, `verdict` and `manifest` as dictionaries."""

    def __init__(self, folder: Path) -> None:
        if (folder / record.SUMS).exists():
            record.require_intact(folder)
        if not (folder / "verdict.json").exists():
            raise Refusal(f"{paths.shown(folder)} is neither a finished run nor a record. Give the folder of one.")
        self.folder = folder
        self.study, self.verdict, self.manifest = (
            files.read_json(folder / f"{name}.json") for name in ("study", "verdict", "manifest")
        )
        self.arms, self.summary, self.comparisons, self.readings, self.checks = (
            tables.read(folder, name) for name in ("arms", "summary", "comparisons", "readings", "checks")
        )
        self.secrets, self.secrets_summary = (
            tables.read_if_any(folder, name) for name in ("secrets", "secrets_summary")
        )

    def figure(self) -> "Figure":
        """Accuracy against leakage, as a Matplotlib figure."""
        from equalbits.report import figures

        return figures.tradeoff(self.summary, self.verdict["caveat"])


def results(folder: str | Path) -> Results:
    """Open the folder of a finished run, or of a record, which must verify."""
    return Results(Path(folder).expanduser())
