import itertools

import numpy as np
import pytest

import tiny
from equalbits.attackers import ceilings
from equalbits.datasets.secrets import balanced


def test_the_ceiling_is_the_error_of_each_messages_mean_image():
    images, same = tiny.images(1, 200)[0], np.random.default_rng(0).integers(0, 3, 200) ** 2
    drawn = np.stack([images[same == each].mean(0) for each in same])
    assert ceilings.of_images(same, images) == pytest.approx(-10 * np.log10(np.square((drawn - images) / 255).mean()))
    assert ceilings.of_images(np.arange(200) % 190, images) is None


@pytest.mark.parametrize("seed", range(5))
def test_a_secrets_ceiling_is_the_best_of_all_possible_tables(seed):
    rng = np.random.default_rng(seed)
    same, labels, values = rng.integers(0, 3, 40), rng.integers(0, 2, 40), rng.choice(3, 40, p=[0.7, 0.2, 0.1])
    tables = (np.reshape(table, (3, 2)) for table in itertools.product(range(3), repeat=6))
    best = max(balanced(table[same, labels] == values, values).mean() for table in tables)
    assert ceilings.of_secret(same, labels, values) == pytest.approx(best)
