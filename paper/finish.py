"""After the render: fail on a broken reference, of which Quarto only warns, and write the linked pages."""

import os
import re
import sys
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter

from equalbits import files, paths

BROKEN = re.compile(r'<strong>\?(@[^<]+)</strong>|"doc-biblioref"><strong>([^<]+)\?</strong>')
SOURCE = re.compile(r'href="(records|scripts)/([^"#]+)\.html')

# Typst refuses a broken reference by itself, so only HTML needs looking at.
exporter = HTMLExporter(mathjax_url="", require_js_url="")
for page in (Path(name) for name in os.environ["QUARTO_PROJECT_OUTPUT_FILES"].splitlines() if name.endswith(".html")):
    text = page.read_text("utf-8")
    if broken := ["".join(found) for found in BROKEN.findall(text)]:
        sys.exit(f"Broken references: {', '.join(broken)}")
    for kind, name in set(SOURCE.findall(text)):
        if kind == "records":
            notebook = nbformat.read(paths.outputs() / f"{name}.ipynb", 4)
        else:
            notebook = nbformat.v4.new_notebook(
                cells=[nbformat.v4.new_code_cell(Path(f"{name}.py").read_text("utf-8"))]
            )
        html, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": name}})
        files.write(page.parent / kind / f"{name}.html", html)
