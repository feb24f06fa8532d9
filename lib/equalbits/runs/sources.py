"""Digests of the code that makes a result. All code counts unless it is named as unable to move a number."""

import functools
from pathlib import Path

from equalbits import files, paths
from equalbits.files import Refusal, code_digest

# These draw, tabulate or order the steps, and no unit runs them. A name covers a module or a whole package.
UNUSED = "cli intervals progress rules analysis deploy report attackers/ceilings runs/costs runs/execute runs/facts"
UNUSED += " runs/footprint runs/given runs/manifest runs/measure runs/merge runs/parts runs/preflight runs/publishing"
UNUSED += " runs/record runs/results runs/scheduler runs/steps runs/workflow"
SCORING = "attackers/scores attackers/floors"  # these matter to scores, and to no training


@functools.cache
def library() -> dict[str, str]:
    """Each module's digest. It is read once, so that an edit cannot pass for the code that this process has loaded."""
    return {
        path.relative_to(paths.PACKAGE).with_suffix("").as_posix(): code_digest(path.read_bytes())
        for path in sorted(paths.PACKAGE.rglob("*.py"))
        if "bundle" not in path.relative_to(paths.PACKAGE).parts
    }


def library_digest(without: str) -> str:
    modules = library()
    for name in without.split():
        if not (inside := [module for module in modules if f"{module}/".startswith(f"{name}/")]):
            raise Refusal(f"equalbits has no module {name}. Correct its name in {Path(__file__).name}.")
        modules = {module: digest for module, digest in modules.items() if module not in inside}
    return files.digest(modules)


@functools.cache
def cells(notebook: str) -> list[dict]:
    return files.read_json(paths.BUNDLE / "notebooks" / f"{notebook}.ipynb")["cells"]


def whole() -> str:
    """A digest of the library and the notebooks."""
    return files.digest(library(), [[cell["source"] for cell in cells(name)] for name in paths.NOTEBOOKS])


def per_seed(cells: list) -> list:
    """The stats notebook as far as it works seed by seed."""
    tagged = [index for index, cell in enumerate(cells) if "per-seed" in cell["metadata"].get("tags", [])]
    if not tagged:
        raise Refusal(
            f"No cell of {paths.STATS} has the tag `per-seed`. Put it back on the cell that saves the scores."
        )
    return cells[: tagged[-1] + 1]


def method(notebook: str, scoring: bool = True) -> list[str]:
    """The digest of each cell that may shape a notebook's units: all code that is not tagged `show`.

    Cells tagged `score` count only with `scoring`.
    """
    skipped = {"show", "parameters", *([] if scoring else ["score"])}
    making = per_seed(cells(notebook)) if notebook == paths.STATS else cells(notebook)
    code = (cell for cell in making if cell["cell_type"] == "code")
    kept = (cell for cell in code if not skipped & set(cell["metadata"].get("tags", [])))
    return [code_digest("".join(cell["source"])) for cell in kept]


def departures(notebook: str, executed: list[str]) -> list[str]:
    """What a kernel ran, if that is not the notebook on disk up to the present cell: a copy, or an unsaved edit."""
    ran, expected = [], method(notebook)
    for cell in executed:
        try:
            ran.append(code_digest(cell))
        except SyntaxError:  # it was typed, but did not run
            continue
    return [] if not ran or (ran[-1] in expected and {*expected[: expected.index(ran[-1])]} <= {*ran}) else ran
