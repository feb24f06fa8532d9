"""Fail the render on a broken cross-reference or citation, of which Quarto only warns."""

import os
import re
import sys
from pathlib import Path

BROKEN = re.compile(r'<strong>\?(@[^<]+)</strong>|"doc-biblioref"><strong>([^<]+)\?</strong>')

# Typst refuses such a document by itself, so only HTML needs looking at.
pages = [Path(name) for name in os.environ["QUARTO_PROJECT_OUTPUT_FILES"].splitlines() if name.endswith(".html")]
if broken := ["".join(found) for page in pages for found in BROKEN.findall(page.read_text("utf-8"))]:
    sys.exit(f"Broken references: {', '.join(broken)}")
