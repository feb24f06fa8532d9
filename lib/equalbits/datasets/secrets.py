"""A column that a message should not tell, as a value for each image: its category, or its quarter of the numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from equalbits.datasets.table import loosely
from equalbits.files import Refusal

EMPTY, UNSEEN = -1, -2  # an empty cell, and a category that the attacker's own images lack
FEW, RANGES = 20, 4  # up to so many distinct whole numbers are categories; numbers are cut into so many ranges
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}  # among numbers
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
GROUPED = {",": r"\d,\d{3}[.,]\d", ".": r"\d\.\d{3}[.,]\d", " ": r"\d \d{3}"}  # a mark that must part thousands


def _plain(cells: Sequence[str], marks: str) -> list[str]:
    """Cells without signs of currency or per cent, and without the marks that part thousands."""
    return [cell.strip("$€£¥% ").translate(str.maketrans("", "", marks)) for cell in cells]


def _numbers(name: str, cells: Sequence[str]) -> np.ndarray:
    """NaN for an empty cell. A comma is a decimal mark."""
    given = [cell for cell in cells if cell not in MISSING]
    if strays := [cell for cell in given if not NUMBER.fullmatch(cell)]:
        cure = f"Mend or empty that cell, or write `secrets: {{{name}: category}}`"
        raise Refusal(f"The secret {name} holds numbers, and also {strays[0]!r}. {cure}.")
    commas = [cell for cell in given if "," in cell]
    if 0 < len(commas) < len(given) and all(re.search(r"[1-9]\d*,\d{3}$", cell) for cell in commas):
        raise Refusal(f"In the secret {name}, the comma of {commas[0]} may mark decimals or thousands. Remove it.")
    return np.array([np.nan if cell in MISSING else float(cell.replace(",", ".")) for cell in cells])


def _is_number(cells: Sequence[str]) -> bool:
    given = {cell for cell in cells if cell not in MISSING}
    numbers = [cell for cell in given if NUMBER.fullmatch(cell) and not re.match(r"0\d", cell)]
    return len(numbers) > 0.9 * len(given) and (len(given) > FEW or not all(n.lstrip("+-").isdigit() for n in numbers))


@dataclass(frozen=True)
class Secret:
    """Its categories, or the `edges` between its ranges, are those of the attacker's own images."""

    name: str
    categories: Sequence[str]
    edges: np.ndarray | None
    marks: str = ""

    @classmethod
    def of(cls, name: str, kind: str | None, known: Sequence[str], own: Sequence[str]) -> "Secret":
        """`known` are the cells that tell numbers from categories, and `own` those of the attacker's images."""
        known, own = ([loosely(cell) for cell in cells] for cells in (known, own))
        marks = "".join(mark for mark, form in GROUPED.items() if any(re.search(form, cell) for cell in known))
        if kind == "number" or (kind is None and _is_number(_plain(known, marks))):
            _numbers(name, _plain(known, marks))
            values = np.sort((numbers := _numbers(name, _plain(own, marks)))[~np.isnan(numbers)])
            quartiles = values[np.arange(1, RANGES) * len(values) // RANGES] if len(values) else values
            above = values[values > values[0]] if len(values) else values  # the lowest range is never empty
            secret = cls(name, [], np.unique(np.maximum(quartiles, above[0])) if len(above) else above, marks)
        else:
            secret = cls(name, sorted(set(own) - {""}), None)
        if secret.count < 2:
            raise Refusal(f"The secret {name} has fewer than two values among the attacker's images. Fill or drop it.")
        return secret

    @property
    def count(self) -> int:
        return len(self.categories) if self.edges is None else len(self.edges) + 1

    @property
    def kind(self) -> str:
        return "category" if self.edges is None else "number"

    def values(self, cells: Sequence[str]) -> np.ndarray:
        """A number from 0 for each cell, or EMPTY or UNSEEN."""
        cells = [loosely(cell) for cell in cells]
        if self.edges is None:
            places = {category: place for place, category in enumerate(self.categories)} | {"": EMPTY}
            return np.array([places.get(cell, UNSEEN) for cell in cells])
        numbers = _numbers(self.name, _plain(cells, self.marks))
        return np.where(np.isnan(numbers), EMPTY, self.edges.searchsorted(numbers, "right"))

    def require_learnable(self, cells: Sequence[str]) -> None:
        """Refuse a secret whose values on other images are hardly ever those of the attacker's own."""
        if len(np.unique((values := self.values(cells))[values >= 0])) < 2 or (values == UNSEEN).mean() > 0.9:
            cause = "Either they are nearly all different or empty, or `group` keeps each on one side"
            raise Refusal(
                f"The secret {self.name} cannot be learned, since the splits hardly share its values. {cause}."
            )


def balanced(correct: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A number for each image, whose mean is the balanced accuracy and whose spread is that of its estimate.

    Balanced accuracy is the mean, over the values that occur, of the share of each value's images that are right.
    """
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    shares = np.bincount(places, correct) / counts
    return shares.mean() + (correct - shares[places]) * len(values) / len(counts) / counts[places]


def unseen_spread(correct: np.ndarray, values: np.ndarray) -> float:
    """What to add to a 95% half-width, in quadrature, for values whose images are all right or all wrong.

    Those show no spread, however few they are. Each counts as if it had one more image that is right and one wrong.
    """
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    alike = counts[np.bincount(places, correct) % counts == 0]
    return float(1.96 * np.sqrt(((alike + 1) / (alike + 2) ** 2 / alike).sum()) / len(counts))
