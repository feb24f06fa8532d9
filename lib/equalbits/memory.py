"""Refusing work that cannot fit in memory, before it starts."""

import resource
from pathlib import Path

import psutil

from equalbits.files import Refusal

CONTAINER = Path("/sys/fs/cgroup/memory.max")
PROGRAM = 1.5e9  # bytes that PyTorch and the other libraries take


def limit() -> int:
    """The bytes that this process may have: the machine's, or less under a container's or a shell's limit."""
    boxed = CONTAINER.read_text().strip() if CONTAINER.exists() else ""
    limits = [psutil.virtual_memory().total, resource.getrlimit(resource.RLIMIT_AS)[0], boxed.isdigit() and int(boxed)]
    return min(each for each in limits if each > 0)


def require(size: float, subject: str, cure: str) -> None:
    if (needed := size + PROGRAM) > limit():
        raise Refusal(
            f"{subject} would take about {needed / 1e9:.1f} GB of memory, of {limit() / 1e9:.1f} here. {cure}."
        )
