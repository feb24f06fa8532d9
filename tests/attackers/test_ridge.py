import numpy as np
import pytest
import torch

from equalbits.attackers import mlp, pixels, ridge


@pytest.mark.parametrize(("count", "width"), [(60, 8), (20, 50)])
def test_regression_is_the_textbook_one_under_the_penalty_with_the_best_cross_validation(count, width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 3)) @ rng.normal(size=(3, width)) + rng.normal(size=(count, width)) + 3
    y = x[:, :5] @ rng.normal(size=(5, 4)) + 4 * rng.normal(size=(count, 4))
    a, b, fits = x - x.mean(0), y - y.mean(0), []
    for penalty in np.logspace(-6, 4, 41) * np.square(a).sum() / width:
        solve = np.linalg.solve(a.T @ a + penalty * np.eye(width), a.T)
        fits.append((np.square(b - a @ solve @ b).sum() / (count - 1 - np.trace(a @ solve)) ** 2, solve @ b))
    new, weights = rng.normal(size=(5, width)), min(fits, key=lambda fit: fit[0])[1]
    found = ridge.regress(*(torch.tensor(each).float() for each in (x, y)))(torch.tensor(new).float())
    np.testing.assert_allclose(found, (new - x.mean(0)) @ weights + y.mean(0), atol=2e-3)


def test_the_components_of_large_images_are_those_of_a_singular_value_decomposition():
    images = torch.randint(256, (30, 60, 70, 3), generator=torch.Generator().manual_seed(0)).byte()
    mean, axes, spread = mlp.principal_components(images, 5)
    _, singular, expected = torch.linalg.svd(pixels(images).flatten(1) - mean, full_matrices=False)
    torch.testing.assert_close(spread, singular[:5] / 30**0.5)
    torch.testing.assert_close((axes * expected[:5]).sum(1).abs(), torch.ones(5), atol=1e-3, rtol=0)
