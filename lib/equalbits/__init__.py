"""Split learning at equal bits: which message keeps the most accuracy and lets an attacker rebuild the least?"""

import importlib
from typing import Any

__all__ = ["load", "measure", "results"]
_HOMES = {"load": "deploy.runtime", "measure": "runs.measure", "results": "runs.results"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'equalbits' has no attribute {name!r}")
    return getattr(importlib.import_module(f"equalbits.{_HOMES[name]}"), name)  # late, to start without PyTorch
