"""How often each nominal 95% interval holds the true difference, in simulated studies."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtrit

from equalbits.intervals import TAILS, Floats, crossed_half_width

SEED_SD, IMAGE_SD, RESIDUAL_SD = 0.08, 1.1, 0.5  # dB; these give about the published widths
IMAGES = 10_000
SEEDS = (3, 6, 10)
STUDIES = 20_000
BOOTSTRAPPED_STUDIES, STUDIES_PER_BLOCK, DRAWS = 4_000, 100, 2_000


def coverage(seed_sd: float = SEED_SD, image_sd: float = IMAGE_SD) -> pd.DataFrame:
    """Coverage (a share of 1) and mean full width (dB) of five intervals, at 3, 6 and 10 seeds.

    A difference is the sum of independent normal effects of its seed, its image and their pairing. No table of
    differences is built. A study is its seed means, which are normal, and its mean squares of images and of the
    residual, which are scaled chi-squares: that is all the closed forms read. The estimate is independent of the
    offsets from it to the bounds, so each study contributes its exact chance of covering instead of a 0 or a 1.

    The bootstraps take one shortcut: resampling images is replaced by normal noise of the same variance. The
    two-level one still resamples its seeds, with 2,000 draws on 4,000 of the 20,000 studies.

    Monte Carlo standard errors are about 0.1 points or less, and about 0.2 for the two-level bootstrap.
    """
    generator = np.random.default_rng(0)
    rows = []
    for seeds in SEEDS:
        error = np.sqrt(seed_sd**2 / seeds + image_sd**2 / IMAGES + RESIDUAL_SD**2 / (seeds * IMAGES))
        for name, (low, high) in _offsets(generator, seeds, seed_sd, image_sd).items():
            rows.append((name, seeds, np.mean(ndtr(high / error) - ndtr(low / error)), np.mean(high - low)))
    return pd.DataFrame(rows, columns=["interval", "seeds", "coverage", "width"])


def _offsets(
    generator: np.random.Generator, seeds: int, seed_sd: float, image_sd: float
) -> dict[str, tuple[Floats, Floats]]:
    """Each interval's bounds minus the estimate, in every simulated study."""
    freedom = (seeds - 1, IMAGES - 1, (seeds - 1) * (IMAGES - 1))
    seed_means = generator.normal(0, np.sqrt(seed_sd**2 + RESIDUAL_SD**2 / IMAGES), (STUDIES, seeds))
    of_seeds = IMAGES * seed_means.var(axis=1, ddof=1)
    of_images = (seeds * image_sd**2 + RESIDUAL_SD**2) * generator.chisquare(freedom[1], STUDIES) / freedom[1]
    residual = RESIDUAL_SD**2 * generator.chisquare(freedom[2], STUDIES) / freedom[2]

    total = np.maximum(of_seeds + of_images - residual, residual / IMAGES)
    effective = total**2 / (of_seeds**2 / freedom[0] + of_images**2 / freedom[1] + residual**2 / freedom[2])
    satterthwaite = stdtrit(effective.clip(1), TAILS[1]) * np.sqrt(total / (seeds * IMAGES))
    images = ndtri(TAILS[1]) * np.sqrt(of_images / (seeds * IMAGES))
    crossed = crossed_half_width(of_seeds, of_images, residual, seeds, IMAGES)

    # Draws are shared within a block for speed, and renewed between blocks so that their error averages out.
    blocks = np.arange(BOOTSTRAPPED_STUDIES).reshape(-1, STUDIES_PER_BLOCK)
    low, high = np.hstack([_two_level(generator, seed_means[b], of_images[b], residual[b]) for b in blocks])
    return {
        "images": (-images, images),
        "two-level": (low, high),
        "satterthwaite": (-satterthwaite, satterthwaite),
        "components": (-crossed, crossed),
        "crossed": (-np.maximum(crossed, images), np.maximum(crossed, images)),
    }


def _two_level(generator: np.random.Generator, seed_means: Floats, of_images: Floats, residual: Floats) -> Floats:
    """Percentile bounds minus the estimate, (2, studies), from seed means of shape (studies, seeds)."""
    seeds = seed_means.shape[1]
    # How far each seed's weight in a draw is from even. Uneven weights average away less of the residual.
    tilt = (generator.multinomial(seeds, np.full(seeds, 1 / seeds), DRAWS) - 1) / seeds
    image_variance = of_images[:, None] / seeds + residual[:, None] * (tilt**2).sum(axis=1)
    draws = np.einsum("sk,kd->sd", seed_means, tilt.T.copy())
    draws += np.sqrt(image_variance / IMAGES) * generator.normal(size=DRAWS)
    draws.sort(axis=1)
    return draws[:, [round(tail * (DRAWS + 1)) - 1 for tail in TAILS]].T
