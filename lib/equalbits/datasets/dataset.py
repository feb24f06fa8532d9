"""A data set, as every source gives it."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images are uint8 (n, height, width, 3) and labels are int64 indices into `classes`. Notes are for the report."""

    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    classes: list[str]
    notes: list[str]  # file names stand only after a colon, where a record cuts the note
    train_groups: np.ndarray | None = None  # the first row in each training image's group
    test_groups: np.ndarray | None = None
    test_files: list[str] | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)  # each one's cells: training rows, then test rows
