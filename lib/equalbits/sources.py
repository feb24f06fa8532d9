"""Digests of the code that makes a result. All code counts unless it is named as unable to move a number."""

import ast
import functools
from collections.abc import Iterable
from pathlib import Path

from equalbits import files, paths
from equalbits.files import Refusal

# These draw, tabulate or order the steps, and no unit runs them.
UNUSED = "__init__ checks cli evidence execute figures foreign intervals manifest parts preflight progress record"
UNUSED += " publishing report rules show steps tables verdict workflow"


@functools.cache
def digest_of(source: str | bytes) -> str:
    """A digest of code without its comments and docstrings."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    return files.digest(ast.unparse(tree))


@functools.cache
def library() -> dict[str, str]:
    """Each module's digest. It is read once, so that an edit cannot pass for the code that this process has loaded."""
    return {
        path.relative_to(paths.PACKAGE).with_suffix("").as_posix(): digest_of(path.read_bytes())
        for path in sorted(paths.PACKAGE.rglob("*.py"))
        if "bundle" not in path.relative_to(paths.PACKAGE).parts
    }


def library_digest(without: Iterable[str] = ()) -> str:
    if missing := set(without) - library().keys():
        raise Refusal(f"equalbits has no module {min(missing)}. Correct its name in {Path(__file__).name}.")
    return files.digest({name: digest for name, digest in library().items() if name not in without})


@functools.cache
def cells(notebook: str) -> list[dict]:
    return files.read_json(paths.BUNDLE / "notebooks" / f"{notebook}.ipynb")["cells"]


def whole() -> str:
    """A digest of the library and the notebooks."""
    return files.digest(library(), [[cell["source"] for cell in cells(name)] for name in paths.NOTEBOOKS])


def through_scores(cells: list) -> list:
    """The stats notebook as far as it works seed by seed."""
    tagged = [index for index, cell in enumerate(cells) if "scores" in cell["metadata"].get("tags", [])]
    if not tagged:
        raise Refusal(f"No cell of {paths.STATS} has the tag `scores`. Put it back on the cell that saves them.")
    return cells[: tagged[-1] + 1]


def method(notebook: str) -> list[str]:
    """The digest of each cell that may shape a notebook's units: all code that is not tagged `show`."""
    making = through_scores(cells(notebook)) if notebook == paths.STATS else cells(notebook)
    code = (cell for cell in making if cell["cell_type"] == "code")
    kept = (cell for cell in code if not {"show", "parameters"} & set(cell["metadata"].get("tags", [])))
    return [digest_of("".join(cell["source"])) for cell in kept]


def departures(notebook: str, executed: list[str]) -> list[str]:
    """What a kernel ran, if that is not the notebook on disk up to the present cell: a copy, or an unsaved edit."""
    ran, expected = [], method(notebook)
    for cell in executed:
        try:
            ran.append(digest_of(cell))
        except SyntaxError:  # it was typed, but did not run
            continue
    return [] if not ran or (ran[-1] in expected and {*expected[: expected.index(ran[-1])]} <= {*ran}) else ran
