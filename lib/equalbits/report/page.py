"""The run's report: the last two notebooks without their code, as one HTML file that needs nothing else."""

import html
from pathlib import Path

import nbformat

from equalbits import files, paths

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse; font-size: 14px; margin: 1rem 0; display: block; overflow-x: auto }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #ddd }
img { width: 44rem; max-width: 100% }
"""


def write(folder: Path, title: str) -> None:
    from nbconvert import HTMLExporter  # a second to import, and only the last step needs it

    exporter = HTMLExporter(
        template_name="basic", exclude_input=True, exclude_output_prompt=True, exclude_anchor_links=True
    )
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{html.escape(title)}</title>'
    notebooks = (nbformat.read(folder / f"{name}.ipynb", 4) for name in (paths.VERDICT, paths.STATS))
    body = (exporter.from_notebook_node(notebook)[0] for notebook in notebooks)
    files.write(folder / "report.html", "\n".join([head, f"<style>{STYLE}</style>", *body]))
