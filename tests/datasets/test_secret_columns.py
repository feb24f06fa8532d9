import numpy as np
import pytest

from equalbits.datasets.secrets import EMPTY, UNSEEN, Secret, balanced
from equalbits.files import Refusal

AGES = [str(age) for age in range(20, 60)]


@pytest.mark.parametrize(
    ("cells", "kind", "asked", "values"),
    [
        (["Ann", "bo", "NA", ""], None, ["ann ", "Bo", "NA", "", "Cy"], [0, 1, 2, EMPTY, UNSEEN]),
        (["1", "2.0", "3"], None, ["1.0", "2", "4"], [0, 1, UNSEEN]),
        ([*AGES, "n/a"], None, ["19", "30", "49.5", "99", "?", ""], [0, 1, 2, 3, EMPTY, EMPTY]),
        (["0,5", "1,5", "2", "3,25"], None, ["0,7", "1,6", "9"], [0, 1, 3]),
        (["0"] * 90 + AGES[:25], None, ["0", "25"], [0, 1]),
        (["$9.5", "$900", "$1,200.50", "$3,000.0"], None, ["$10", "$1,000", "$9,000"], [0, 1, 3]),
        (["9,5", "900", "1.200,5", "3.000"], None, ["10", "1.000", "9.000"], [0, 1, 3]),
        (AGES, "category", ["20", "21"], [0, 1]),
        ([f"{n:03}" for n in range(40)], None, ["000", "039"], [0, 39]),
    ],
)
def test_cells_become_categories_or_quarters(cells, kind, asked, values):
    assert Secret.of("it", kind, cells, cells).values(asked).tolist() == values


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([*AGES, "42 kg"], "also '42 kg'"),
        ([*AGES, "1,200"], "decimals or thousands"),
        (["a", "A", ""], "fewer than two"),
    ],
)
def test_an_ambiguous_or_constant_column_is_refused(cells, words):
    with pytest.raises(Refusal, match=words):
        Secret.of("it", None, cells, cells)


def test_values_that_never_come_up_again_are_refused():
    with pytest.raises(Refusal, match="cannot be learned"):
        Secret.of("it", None, ["a", "b"], ["a", "b"]).require_learnable(["c", "d"])


def test_the_commonest_value_cannot_win_and_the_spread_is_that_of_the_estimate():
    rng = np.random.default_rng(0)
    values = (rng.random((2000, 400)) < 0.1).astype(int)
    assert balanced(values[0] == 0, values[0]).mean() == pytest.approx(0.5)
    shares = np.stack([balanced(rng.random(400) < np.where(row, 0.6, 0.9), row) for row in values])
    assert shares.mean() == pytest.approx(0.75, abs=0.005)
    assert shares.std(1).mean() / 20 == pytest.approx(shares.mean(1).std(), rel=0.08)
