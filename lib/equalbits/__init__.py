"""Split learning at equal bits: which message keeps the most accuracy and lets an attacker rebuild the least?"""

from typing import Any

__all__ = ["measure"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line starts without PyTorch.
    if name == "measure":
        from equalbits.foreign import measure

        return measure
    raise AttributeError(f"module 'equalbits' has no attribute {name!r}")
