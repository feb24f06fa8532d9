import numpy as np
import pytest
from scipy import stats

from equalbits.intervals import (
    KINDS,
    by_group,
    components,
    crossed_half_width,
    image_draws,
    interval,
    mean_squares,
    two_level_draws,
)


def simulated(studies, seeds, images, seed_sd=0.08, image_sd=1.1, residual_sd=0.5):
    generator = np.random.default_rng(0)
    return (
        generator.normal(0, seed_sd, (studies, seeds, 1))
        + generator.normal(0, image_sd, (studies, 1, images))
        + generator.normal(0, residual_sd, (studies, seeds, images))
    )


def share_covering_zero(bounds):
    return np.mean((bounds[:, 0] <= 0) & (bounds[:, 1] >= 0))


def test_image_bootstrap_equals_a_plain_loop():
    differences = simulated(2, 3, 17)
    generator = np.random.default_rng(20261024)
    per_image = differences.mean(axis=1)
    expected = [per_image[:, picks].mean(axis=1) for _ in range(40) for picks in generator.integers(0, 17, (250, 17))]
    np.testing.assert_allclose(image_draws(differences).T, expected, atol=1e-12)
    np.testing.assert_allclose(interval(differences, "images").T, np.percentile(expected, [2.5, 97.5], axis=0))


def test_two_level_bootstrap_equals_a_plain_loop():
    differences = simulated(2, 6, 17)
    generator = np.random.default_rng(20261127)
    expected = []
    for _ in range(40):
        seed_picks = generator.integers(0, 6, size=(250, 6))
        image_picks = generator.integers(0, 17, size=(250, 17))
        for seeds, images in zip(seed_picks, image_picks, strict=True):
            expected.append(differences[:, seeds][:, :, images].mean(axis=(1, 2)))
    np.testing.assert_allclose(two_level_draws(differences).T, expected, atol=1e-12)
    np.testing.assert_allclose(interval(differences, "two-level").T, np.percentile(expected, [2.5, 97.5], axis=0))


@pytest.mark.parametrize("draws", [image_draws, two_level_draws])
def test_whole_points_that_cancel_give_exactly_zero(draws):
    differences = 100.0 * np.random.default_rng(0).integers(-1, 2, (1, 3, 7))
    means = draws(differences)
    assert set(means[np.abs(means) < 1e-6]) == {0.0}


def test_student_equals_scipy():
    differences = simulated(3, 4, 20)
    expected = stats.ttest_1samp(differences.mean(axis=2), 0, axis=1).confidence_interval()
    np.testing.assert_allclose(interval(differences, "student").T, expected)


def test_crossed_equals_an_example_worked_by_hand():
    # Grand mean 4; seed means 2, 4, 6; image means 2, 6; residuals ±1, 0, ±1. The mean squares are 8, 24 and 2.
    differences = np.array([[[1.0, 3.0], [2.0, 6.0], [3.0, 9.0]]])
    np.testing.assert_allclose(mean_squares(differences), [[8], [24], [2]])
    weight = (8 / 30) ** 1.5
    half_width = (weight * stats.t.ppf(0.975, 2) + (1 - weight) * stats.t.ppf(0.975, 1)) * np.sqrt(30 / 6)
    np.testing.assert_allclose(components(differences), [[4 - half_width, 4 + half_width]])


@pytest.mark.parametrize("seeds", [3, 6])
@pytest.mark.parametrize("seed_sd", [0, 0.2, 0.8])
def test_crossed_covers_on_whole_tables(seeds, seed_sd):
    # On 100 images, a seed SD of 0.8 weighs as 0.08 does on 10,000. The limits allow for Monte Carlo error.
    differences = simulated(6000, seeds, 100, seed_sd)
    assert 0.935 < share_covering_zero(components(differences)) < 0.965


@pytest.mark.parametrize(("seed_sd", "image_sd", "residual_sd"), [(0, 0, 1), (0, 0.3, 1), (0.8, 1.1, 0.5)])
def test_crossed_covers_and_is_never_narrower_than_over_images(seed_sd, image_sd, residual_sd):
    differences = simulated(500, 3, 100, seed_sd, image_sd, residual_sd)
    crossed, images = interval(differences, "crossed"), interval(differences, "images")
    assert (crossed[:, 0] <= images[:, 0]).all() and (crossed[:, 1] >= images[:, 1]).all()
    assert 0.93 < share_covering_zero(crossed) < 1


def test_copies_of_an_image_make_no_interval_narrower():
    differences = simulated(2, 3, 20)
    grouped = by_group(differences.repeat(5, axis=2), np.arange(100) // 5)
    np.testing.assert_allclose(interval(grouped, "crossed"), interval(differences, "crossed"))


@pytest.mark.parametrize("seeds", [3, 4, 6, 10])
@pytest.mark.parametrize(("image_sd", "residual_sd"), [(1.1, 0.5), (1, 1), (0.5, 1), (0, 1)])
def test_crossed_covers_94_percent_whichever_noise_dominates(seeds, image_sd, residual_sd):
    grid = (np.arange(1000) + 0.5) / 1000
    generator = np.random.default_rng(0)
    for images in (1000, 10_000):
        freedoms = (seeds - 1, images - 1, (seeds - 1) * (images - 1))
        spread = [generator.permutation(stats.chi2.ppf(grid, freedom)) / freedom for freedom in freedoms]
        for seed_sd in (0, 0.01, 0.03, 0.08, 0.3):
            expected = np.array([images * seed_sd**2, seeds * image_sd**2, 0]) + residual_sd**2
            half_width = crossed_half_width(*(expected[:, None] * spread), seeds, images)
            error = np.sqrt(seed_sd**2 / seeds + image_sd**2 / images + residual_sd**2 / (seeds * images))
            assert np.mean(2 * stats.norm.cdf(half_width / error) - 1) >= 0.94


@pytest.mark.parametrize("seeds", [2, 5])
def test_crossed_is_student_when_images_add_nothing(seeds):
    differences = simulated(3, seeds, 20, image_sd=0, residual_sd=0)
    np.testing.assert_allclose(components(differences), interval(differences, "student"))


def test_crossed_is_a_t_interval_over_images_when_seeds_agree():
    differences = simulated(3, 2, 20, seed_sd=0, residual_sd=0)
    expected = stats.ttest_1samp(differences[:, 0], 0, axis=1).confidence_interval()
    np.testing.assert_allclose(components(differences).T, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_constant_differences_give_a_point(kind, value):
    np.testing.assert_allclose(interval(np.full((1, 3, 10), value), kind), [[value, value]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_one_seed_leaves_only_the_bootstraps_defined(kind):
    bounds = interval(simulated(2, 1, 10), kind)
    assert bounds.shape == (2, 2)
    assert (np.isnan(bounds) == (kind in ("student", "crossed"))).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_comparison_does_not_depend_on_its_neighbours(kind):
    differences = simulated(3, 3, 10)
    np.testing.assert_allclose(interval(differences[1:2], kind), interval(differences, kind)[1:2])


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="choose from crossed"):
        interval(simulated(1, 3, 10), "bayes")


@pytest.mark.parametrize("shape", [(3, 10), (1, 0, 10), (1, 3, 0)])
def test_a_wrong_shape_is_refused(shape):
    with pytest.raises(ValueError, match="comparisons, seeds, images"):
        interval(np.zeros(shape), "crossed")
