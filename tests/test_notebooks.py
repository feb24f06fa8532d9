import jupytext
import pytest

import tiny
from equalbits import paths


def cells(notebook):
    return [(cell.cell_type, cell.source, cell.metadata.get("tags")) for cell in notebook.cells]


@pytest.mark.parametrize("name", paths.NOTEBOOKS)
def test_a_notebook_is_bare_and_agrees_with_its_script(name):
    script, notebook = (jupytext.read(tiny.ROOT / "notebooks" / f"{name}.{ending}") for ending in ("py", "ipynb"))
    assert cells(script) == cells(notebook), "run `jupytext --sync notebooks/*.py`"
    assert not any(cell.get("outputs") for cell in notebook.cells)
    assert [tags for *_, tags in cells(notebook)].count(["parameters"]) == 1
