"""95% intervals for the mean of paired differences. The formulas are in docs/statistics.md.

`differences` always has shape (comparisons, seeds, images), so that all comparisons share the same draws.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]

KINDS = ("crossed", "images", "two-level", "student")
TAILS = (0.025, 0.975)

# The published studies fix the generators and the shape of every call: any change moves their bounds.
IMAGES_SEED, TWO_LEVEL_SEED = 20261024, 20261127
CALLS, DRAWS_PER_CALL = 40, 250


def interval(differences: Floats, kind: str) -> Floats:
    """Lower and upper bound of each comparison, (comparisons, 2).

    "student" is NaN with one seed, and "crossed" with one seed or one image.
    """
    if kind not in KINDS:
        raise ValueError(f"Unknown interval {kind!r}: choose from {', '.join(KINDS)}.")
    differences = _checked(differences)
    if kind == "crossed":
        # Seeds that agree by chance can make the components narrower than the images alone allow.
        (low, high), (lowest, highest) = components(differences).T, interval(differences, "images").T
        return np.stack([np.minimum(low, lowest), np.maximum(high, highest)], axis=1)
    if kind == "student":
        seeds = differences.shape[1]
        spread = differences.mean(axis=2).std(axis=1, ddof=1) if seeds > 1 else np.nan
        return _around_mean(differences, stdtrit(seeds - 1, TAILS[1]) * spread / np.sqrt(seeds))
    draws = image_draws(differences) if kind == "images" else two_level_draws(differences)
    return np.quantile(draws, TAILS, axis=1).T


def by_group(values: Floats, groups: np.ndarray | None) -> Floats:
    """Values (..., images) as one for each group, with the same mean. Images of a group are one draw, not many."""
    if groups is None:
        return values
    places, mean = np.unique(groups, return_inverse=True)[1], values.mean(axis=-1, keepdims=True)
    sums = np.apply_along_axis(lambda row: np.bincount(places, row), -1, values - mean)
    return mean + sums * sums.shape[-1] / len(groups)


def components(differences: Floats) -> Floats:
    """The bounds from variance components alone, which records of format 1 call `crossed`."""
    _, seeds, images = differences.shape
    defined = seeds > 1 and images > 1
    return _around_mean(
        differences, crossed_half_width(*mean_squares(differences), seeds, images) if defined else np.nan
    )


def _around_mean(differences: Floats, half_width: Floats | float) -> Floats:
    mean = differences.mean(axis=2).mean(axis=1)
    return np.stack([mean - half_width, mean + half_width], axis=1)


def mean_squares(differences: Floats) -> tuple[Floats, Floats, Floats]:
    """Mean squares of seeds, of images and of the residual in the two-way layout, each (comparisons,)."""
    _, seeds, images = differences.shape
    of_seeds = images * differences.mean(axis=2).var(axis=1, ddof=1)
    of_images = seeds * differences.mean(axis=1).var(axis=1, ddof=1)
    # One comparison at a time, so that the input is never copied whole.
    residual = np.array([(table - table.mean(axis=0)).var(axis=1, ddof=1).sum() for table in differences])
    return of_seeds, of_images, residual / (seeds - 1)


def crossed_half_width(of_seeds: Floats, of_images: Floats, residual: Floats, seeds: int, images: int) -> Floats:
    """Half the width of the crossed interval, element by element, from the three mean squares."""
    # The residual counts once, on the seeds' side: on the images' side it undercovers when it is the larger noise.
    from_seeds = of_seeds / (seeds * images)
    variance = from_seeds + np.maximum(of_images - residual, 0) / (seeds * images)
    share = from_seeds / np.where(variance > 0, variance, 1)
    # A few seeds that agree by chance shrink the variance and their share of it together, which is how
    # Satterthwaite's t falls short. The power is Cochran and Cox's 1 at two seeds, and tends to Welch's 2.
    weight = share ** (2 - 1 / (seeds - 1))
    critical = weight * stdtrit(seeds - 1, TAILS[1]) + (1 - weight) * stdtrit(images - 1, TAILS[1])
    return critical * np.sqrt(variance)


def image_draws(differences: Floats) -> Floats:
    """Bootstrap means with the images resampled and the seeds held fixed, (comparisons, 10000)."""
    differences = _checked(differences)
    _, seeds, images = differences.shape
    generator = np.random.default_rng(IMAGES_SEED)
    over_seeds = differences.sum(axis=1)
    totals = [over_seeds @ _counts(generator, images).T for _ in range(CALLS)]
    # Dividing last keeps sums of whole numbers exact, and a bound on accuracy can fall right on a rule's threshold.
    return np.concatenate(totals, axis=1) / (seeds * images)


def two_level_draws(differences: Floats) -> Floats:
    """Bootstrap means with seeds and images both resampled, (comparisons, 10000)."""
    differences = _checked(differences)
    comparisons, seeds, images = differences.shape
    generator = np.random.default_rng(TWO_LEVEL_SEED)
    rows = differences.reshape(comparisons * seeds, images)
    totals = []
    for _ in range(CALLS):
        seed_counts = _counts(generator, seeds)
        per_seed = (rows @ _counts(generator, images).T).reshape(comparisons, seeds, DRAWS_PER_CALL)
        totals.append((per_seed * seed_counts.T).sum(axis=1))
    return np.concatenate(totals, axis=1) / (seeds * images)


def _counts(generator: np.random.Generator, items: int) -> Floats:
    """How often each item is picked in each resample of one call, (250, items)."""
    picks = generator.integers(0, items, size=(DRAWS_PER_CALL, items))
    # Each row of counts overwrites the picks it came from, which halves the memory.
    counts = picks.view(np.float64)
    for draw, row in enumerate(picks):
        counts[draw] = np.bincount(row, minlength=items)
    return counts


def _checked(differences: Floats) -> Floats:
    differences = np.asarray(differences, dtype=np.float64)
    if differences.ndim != 3 or 0 in differences.shape[1:]:
        raise ValueError(f"Expected (comparisons, seeds, images) with some seeds and images, got {differences.shape}.")
    return differences
