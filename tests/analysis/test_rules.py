from math import nan

import pytest

from equalbits.rules import (
    Difference,
    accuracy_reading,
    decoder_dependent,
    leak_reading,
    replication_outcome,
    sealed_outcome,
    sentence,
    wins_on_nll,
)


def difference(mean, low, high, seeds=None):
    return Difference(mean, low, high, seeds or (mean,) * 3)


@pytest.mark.parametrize(
    ("d", "reading"),
    [
        (difference(13, 12, 14), "A+"),
        (difference(-0.5, -0.99, -0.1), "A+"),
        (difference(-0.5, -1, -0.1), "A?"),
        (difference(-1, -2, -0.01), "A-"),
        (difference(-0.99, -2, -0.01), "A?"),
        (difference(-1, -2, 0), "A?"),
        (difference(-2, -3, -1, (-3, -3, 0)), "A?"),
        (difference(-1, -0.9, -0.5), "A?"),  # both hold: a percentile interval need not contain the mean
        (difference(-2, nan, nan), "A?"),
    ],
)
def test_accuracy_reading_at_each_boundary(d, reading):
    assert accuracy_reading(d) == reading


@pytest.mark.parametrize(
    ("d", "reading", "mirrored_reading"),
    [
        (difference(0.5, 0.01, 1), "L+", "L-"),
        (difference(0.49, 0.01, 1), "L?", "L?"),
        (difference(0.5, 0, 1), "L?", "L?"),
        (difference(1, 0.5, 1.5, (1.5, 1.5, 0)), "L?", "L?"),
        (difference(0, -0.49, 0.49), "L=", "L="),
        (difference(0.3, 0.2, 0.4), "L=", "L="),
        (difference(0, -0.49, 0.5), "L?", "L?"),
        (difference(0.5, 0.1, 0.4), "L?", "L?"),  # two readings hold
        (difference(1, nan, nan), "L?", "L?"),
    ],
)
def test_leak_reading_at_each_boundary_and_its_mirror_image(d, reading, mirrored_reading):
    assert leak_reading(d) == reading
    assert leak_reading(Difference(-d.mean, -d.high, -d.low, tuple(-seed for seed in d.seeds))) == mirrored_reading


@pytest.mark.parametrize(
    ("d_accuracy", "row"),
    [(difference(1, 0, 2), "SEXU"), (difference(-3, -4, -2), "TAAU"), (difference(0, -2, 2), "UUUU")],
)
def test_every_cell_of_the_sealed_table(d_accuracy, row):
    columns = [difference(1, 0.8, 1.2), difference(0, -0.1, 0.1), difference(-1, -1.2, -0.8), difference(0, -1, 1)]
    assert "".join(sealed_outcome(d_accuracy, d_leak) for d_leak in columns) == row


def test_the_margin_moves_leakage_and_leaves_accuracy_alone():
    d_accuracy, d_ssim = difference(-0.3, -0.5, -0.1), difference(0.02, 0.01, 0.03)
    assert sealed_outcome(d_accuracy, d_ssim) == "E"
    assert sealed_outcome(d_accuracy, d_ssim, margin=0.02) == "S"
    assert leak_reading(difference(0, -0.02, 0.01), margin=0.02) == "L?"


@pytest.mark.parametrize(
    ("d", "outcome"),
    [
        (difference(0.5, 0.01, 1), "R1"),
        (difference(0.5, 0.01, 1, (1, 1, -0.5)), "R1"),
        (difference(0.49, 0.01, 1), "R2"),
        (difference(0.6, 0, 1), "R3"),
        (difference(-0.6, -1, 0), "R3"),
        (difference(-0.1, -0.2, -0.01), "R4"),
        (difference(1, nan, nan), "R3"),
    ],
)
def test_replication_outcome_at_each_boundary(d, outcome):
    assert replication_outcome(d) == outcome


@pytest.mark.parametrize(
    ("d", "wins"),
    [
        (difference(0.02, 0.001, 0.04), True),
        (difference(0.019, 0.001, 0.04), False),
        (difference(0.02, 0, 0.04), False),
        (difference(0.02, 0.001, 0.04, (0.03, 0.03, 0)), False),
    ],
)
def test_a_win_on_nll_needs_the_margin_the_bound_and_every_seed(d, wins):
    assert wins_on_nll(d) is wins


@pytest.mark.parametrize(
    ("one", "other", "dependent"),
    [(0.1, -0.1, True), (0.5, 1.5, False), (0.5, 1.51, True), (-0.5, -1.51, True), (-0.5, -1, False), (0, 0.5, False)],
)
def test_decoders_disagree_by_sign_or_by_more_than_one_decibel(one, other, dependent):
    assert decoder_dependent(one, other) is dependent
    assert decoder_dependent(other, one) is dependent


def test_each_outcome_has_its_own_sentence_naming_both_arms_in_order():
    outcomes = [*"SEXTAU", "R1", "R2", "R3", "R4", "void"]
    sentences = {sentence(outcome, "POST@8", "TOPK@64") for outcome in outcomes}
    assert len(sentences) == len(outcomes)
    for text in sentences:
        assert text.index("POST@8") < text.index("TOPK@64")
        assert "symbolic" not in text and "activation" not in text


def test_an_unknown_outcome_is_refused():
    with pytest.raises(ValueError, match="Unknown outcome 'R5'"):
        sentence("R5", "POST@8", "TOPK@64")
