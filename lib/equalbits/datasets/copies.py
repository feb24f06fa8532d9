"""Finding repeats, and near copies such as the shots of a burst or a photo saved twice."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from equalbits.datasets.groups import linked
from equalbits.datasets.images import few

# Distances are 1 − cosine between thumbnails, without their own mean colour and without what all images share.
SAME, NEAR = 0.02, 0.1  # always a copy; a copy if also far nearer than other images come
FAR_NEARER, OTHERS = 0.15, 0.05  # times the distance within which that share of all the images lies
BLOCK, TREES = 4096, 6
FEWEST = 6  # groups in a class; fewer are that class's look, and could not fill four splits


def drop_repeats(images: np.ndarray, names: Sequence[str] | None = None) -> tuple[np.ndarray, list[str]]:
    """The rising indices of each distinct image's first copy, and a note that names the repeats."""
    first: dict[bytes, int] = {}
    repeats = []
    for index, image in enumerate(images):
        kept = first.setdefault(hashlib.sha256(image.tobytes()).digest(), index)
        if kept != index:
            dropped, original = (f"images[{each}]" if names is None else names[each] for each in (index, kept))
            repeats.append(f"{dropped} (the same as {original})")
    notes = [f"Repeated images were dropped: {few(repeats)}."] if repeats else []
    return np.array(list(first.values()), dtype=np.int64), notes


def _thumbnails(images: np.ndarray) -> np.ndarray:
    count, height, width, _ = images.shape
    rows, columns = (np.unique(np.arange(16) * side // 16) for side in (height, width))
    areas = np.outer(np.diff([*rows, height]), np.diff([*columns, width]))[..., None].astype(np.float32)
    chunks = np.array_split(images, -(-images.size // 2**22))
    small = np.concatenate([np.add.reduceat(np.add.reduceat(c, rows, 1, np.float32), columns, 2) for c in chunks])
    small /= areas
    small -= small.mean((1, 2), keepdims=True)
    return small.reshape(count, -1)


def _without_shared(points: np.ndarray) -> np.ndarray:
    """Take out the mean image, at whatever brightness each has it."""
    shared = points.mean(0)
    return points - np.outer(points @ shared / max(1.0, float(shared @ shared)), shared)


def _blocks(points: np.ndarray, rows: np.ndarray, rng: np.random.RandomState) -> Iterator[np.ndarray]:
    """Halve the rows along random directions until all pairs of a block can be compared."""
    if len(rows) <= BLOCK:
        yield rows
        return
    along = points[rows] @ np.asarray(rng.normal(size=points.shape[1]), np.float32)
    for half in np.array_split(rows[along.argsort()], 2):
        yield from _blocks(points, half, rng)


def _join(
    groups: np.ndarray, points: np.ndarray, others: float, nearer: float, bounds: tuple[float, float]
) -> np.ndarray:
    """Link points that are `nearer` times as far apart as that share of the others, with this limit kept in bounds."""
    rng, count = np.random.RandomState(0), len(points)
    points = points / np.linalg.norm(points, axis=1, keepdims=True).clip(1)
    sample, chunks = points[rng.permutation(count)[:512]], np.array_split(points, -(-count // BLOCK))
    limits = (nearer * np.concatenate([np.quantile(1 - c @ sample.T, others, axis=1) for c in chunks])).clip(*bounds)
    for rows in (b for _ in range(TREES if count > BLOCK else 1) for b in _blocks(points, np.arange(count), rng)):
        near = 1 - points[rows] @ points[rows].T < np.minimum.outer(limits[rows], limits[rows])
        groups = linked(groups, *(rows[side] for side in np.nonzero(near)))
    return groups


def near_copies(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """For each image, the first row of its group of near copies; and notes."""
    points, count = _thumbnails(images), len(images)
    groups = _join(np.arange(count), _without_shared(points), OTHERS, FAR_NEARER, (SAME, NEAR))
    groups = _join(groups, points, 0.5, SAME, (0, SAME))  # a long burst is itself much of the mean image
    sizes, notes = np.bincount(groups, minlength=count), []
    crowded = [
        label
        for label in np.unique(labels)
        if len(np.unique(groups[labels == label])) < FEWEST
        or sizes[groups[labels == label]].max() > 2 / 3 * (labels == label).sum()
    ]
    loose = np.isin(groups, groups[np.isin(labels, crowded)]) & (sizes[groups] > 1)
    groups[loose] = np.flatnonzero(loose)
    if loose.any():
        notes.append(
            f"{loose.sum():,} images are so alike that their classes cannot be split without parting them. "
            "The results hold only for images as alike as these."
        )
    if len(shared := np.flatnonzero(np.bincount(groups) > 1)):
        kept = f"{np.isin(groups, shared).sum():,} images are near copies, in {len(shared):,} groups"
        notes.append(f"{kept}. Each group stays on one side of every split.")
    return groups, notes
