"""Where the bundled studies and notebooks are, where results go, and how a user's name becomes a file name."""

import re
from pathlib import Path

from equalbits.files import digest

PACKAGE = Path(__file__).resolve().parent
INSTALLED = (PACKAGE / "bundle").is_dir()  # a wheel carries the notebooks and studies; a checkout has them at its root
BUNDLE = PACKAGE / "bundle" if INSTALLED else PACKAGE.parents[1]

FORMAT = 2  # of records
NOTEBOOKS = ("01_client", "02_codecs", "03_server", "04_attackers", "05_stats", "06_verdict")
CLIENT, CODECS, SERVER, ATTACKERS, STATS, VERDICT = NOTEBOOKS


def outputs() -> Path:
    """The folder of records: the checkout's, or one in the current directory for an installed package."""
    return (Path.cwd() if INSTALLED else BUNDLE) / "outputs"


def slug(name: str) -> str:
    """A name as one safe part of a path. Names that had to change get a hash, so that they stay apart."""
    safe = re.sub(r"[^A-Za-z0-9@_-]", "_", name)[:60]
    return name if safe == name else f"{safe}-{digest(name)[:8]}"


def shown(path: Path) -> str:
    """A path as short as the current directory allows."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
