"""A CSV table with a row for each image, as spreadsheets save one. Every cell stays text."""

import csv
import io
import unicodedata
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from equalbits.datasets.images import MAX_IMAGES, few
from equalbits.files import Refusal

MAX_BYTES = 2**30
TITLE_LINES = 20  # the header may stand this far down


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


@dataclass
class Table:
    """`rows` gives each file's cells by their columns' names in lower case, and `lines` the line that it stands on."""

    path: Path
    columns: list[str]
    rows: dict[str, dict[str, str]]
    lines: dict[str, int]

    def column(self, name: str) -> dict[str, str]:
        if (key := tidy(name).casefold()) not in self.columns:
            raise Refusal(f"{self.path.name} has no column {name}. It has {', '.join(filter(None, self.columns))}.")
        if self.columns.count(key) > 1:
            raise Refusal(f"{self.path.name} has two columns called {name}. Rename one.")
        return {file: row.get(key, "") for file, row in self.rows.items()}

    def refusal(self, files: list[str], problem: str) -> Refusal:
        return Refusal(f"{self.path.name}, line {self.lines[files[0]]}: {problem}: {few(files)}.")


def _header(text: str, path: Path) -> tuple[str, int]:
    """The delimiter under which some line has a cell `file`, and that line's index."""
    for index, line in enumerate(text.splitlines()[:TITLE_LINES]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if len(cells) > 1 and "file" in [tidy(cell).casefold() for cell in cells]:
                return delimiter, index
    raise Refusal(f"{path.name} has no header with a column `file`. Begin it with a line such as: file,label")


def read(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Refusal(f"{path.name} is over the limit of 1 GiB. Is this the right file?")
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal(f"{path.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise Refusal(f"Cannot read the table {path} ({error.strerror}).") from None
    delimiter, skipped = _header(text, path)
    lines = io.StringIO(text).readlines()[skipped:]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    table = Table(path, [], {}, {})
    try:
        table.columns = [tidy(cell).casefold() for cell in next(reader)]
        for cells in filter(any, ([tidy(cell) for cell in cells] for cells in reader)):
            row, line = dict(zip(table.columns, cells, strict=False)), skipped + reader.line_num
            if any(cells[len(table.columns) :]) or not row.get("file"):
                problem = (
                    "more cells than the header; quote any that hold its delimiter" if row.get("file") else "no file"
                )
                raise Refusal(f"{path.name}, line {line}: this row has {problem}.")
            file = str(PurePosixPath(row.pop("file").replace("\\", "/")))
            if table.rows.setdefault(file, row) != row:
                raise Refusal(f"{path.name}, lines {table.lines[file]} and {line}: {file} has two rows that differ.")
            table.lines.setdefault(file, line)
    except csv.Error as error:
        raise Refusal(f"{path.name}, line {skipped + reader.line_num}: {error}. Look for a stray quote.") from None
    if not 0 < len(table.rows) <= MAX_IMAGES:
        raise Refusal(f"{path.name} has {len(table.rows):,} rows. It needs one for each image, up to {MAX_IMAGES:,}.")
    return table


def labels(table: Table) -> dict[str, str]:
    """Each file's class. Spellings that may or may not be one class are refused."""
    found, spellings = table.column("label"), dict[str, str]()
    if empty := [file for file, label in found.items() if not label]:
        raise table.refusal(empty, "these files have no label; give them one or remove their rows")
    for file, label in found.items():
        if (other := spellings.setdefault(loosely(label), label)) != label:
            raise table.refusal([file], f"{label!r} and {other!r} may be one class; spell them alike or rename one")
    return found


def loosely(value: str) -> str:
    """A value without what typing and spreadsheets vary: case, spaces, a last full stop, and .0 after a number."""
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split()).removesuffix(".0").rstrip(".")
