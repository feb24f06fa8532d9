"""The run's report: the last two notebooks without their code, as one HTML file that needs nothing else."""

import html
from collections.abc import Iterator
from pathlib import Path

from markdown_it import MarkdownIt

from equalbits import files, paths

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse; font-size: 14px; margin: 1rem 0; display: block; overflow-x: auto }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #ddd }
img { width: 44rem; max-width: 100% }
"""


def _blocks(notebook: Path) -> Iterator[str]:
    render = MarkdownIt("commonmark", {"html": False}).enable("table").render
    for cell in files.read_json(notebook)["cells"]:
        if cell["cell_type"] == "markdown":
            yield render("".join(cell["source"]))
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            if "image/png" in data:
                yield f'<p><img alt="{"".join(data["text/plain"])}" src="data:image/png;base64,{data["image/png"]}">'
            elif "text/markdown" in data:
                yield render("".join(data["text/markdown"]))


def write(folder: Path, title: str) -> None:
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{html.escape(title)}</title>'
    body = [block for name in (paths.VERDICT, paths.STATS) for block in _blocks(folder / f"{name}.ipynb")]
    files.write(folder / "report.html", "\n".join([head, f"<style>{STYLE}</style>", *body]))
