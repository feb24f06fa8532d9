"""The run's report: the verdict, the first seed's redrawn images and the statistics, as one HTML file without code."""

import html
import sys
from pathlib import Path

import nbformat

from equalbits import files, paths

# A virtual environment that borrows its base's packages does not look there for their templates.
TEMPLATES = f"{sys.base_prefix}/share/jupyter/nbconvert/templates"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse; font-size: 14px; margin: 1rem 0; display: block; overflow-x: auto }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #ddd }
img { width: 44rem; max-width: 100% }
"""


def write(folder: Path, title: str) -> None:
    from nbconvert import HTMLExporter  # a second to import, and only the last step needs it

    exporter = HTMLExporter(
        template_name="basic",
        extra_template_basedirs=[TEMPLATES],
        extra_template_paths=[TEMPLATES],
        exclude_input=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{html.escape(title)}</title>'
    first = f"seed-{files.read_json(folder / 'study.json')['seeds'][0]}/{paths.ATTACKERS}"
    notebooks = [nbformat.read(folder / f"{name}.ipynb", 4) for name in (paths.VERDICT, first, paths.STATS)]
    cells = notebooks[1].cells
    shown = [
        n
        for n, cell in enumerate(cells)
        if any(o.get("metadata", {}).get("name") == "panel" for o in cell.get("outputs", []))
    ]
    notebooks[1].cells = [cell for n in shown for cell in cells[n - 1 : n + 1]]  # the pictures, under their heading
    body = (exporter.from_notebook_node(notebook)[0] for notebook in notebooks)
    files.write(folder / "report.html", "\n".join([head, f"<style>{STYLE}</style>", *body]))
