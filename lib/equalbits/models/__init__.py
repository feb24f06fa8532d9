"""Split models, built of stock layers, and the one call that speeds them up on a CPU."""

from equalbits.models.acceleration import accelerate
from equalbits.models.split import SplitModel

__all__ = ["SplitModel", "accelerate"]
