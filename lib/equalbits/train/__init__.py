"""The one training loop, the device and the precision."""

from equalbits.train.loop import Job, Loader, Recipe, seeded, train

__all__ = ["Job", "Loader", "Recipe", "seeded", "train"]
