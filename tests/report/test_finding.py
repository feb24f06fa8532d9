import numpy as np
import pytest

import tiny
from equalbits import intervals, results
from equalbits.analysis import tables
from equalbits.codecs import BUILT_IN
from equalbits.report import finding, words
from equalbits.rules import Difference


def gap(mean, half):
    return Difference(mean, mean - half, mean + half, (mean,) * 3)


@pytest.mark.parametrize(
    ("accuracy", "leak", "expected"),
    [
        (gap(14, 2), gap(0.7, 0.1), "A wins on accuracy and on leakage."),
        (gap(-14, 2), gap(-0.7, 0.1), "B wins on accuracy and on leakage."),
        (gap(-3, 1), gap(9, 1), "B wins on accuracy. A wins on leakage."),
        (gap(17, 16), gap(0.7, 0.9), "A wins on accuracy. Leakage is open."),
        (gap(0.2, 0.1), gap(0.1, 0.1), "A keeps the accuracy. Leakage is a draw."),
        (gap(0, 0), gap(2, 0.1), "A wins on leakage and keeps the accuracy."),
        (gap(-0.4, 3), gap(10, 3), "A wins on leakage. Accuracy is open."),
        (gap(5, 1), None, "A wins on accuracy. Leakage cannot be compared."),
    ],
)
def test_the_headline_says_who_won_on_what(accuracy, leak, expected):
    assert finding.winners("A", "B", accuracy, leak) == expected


@pytest.mark.parametrize(
    ("d", "expected"),
    [
        (gap(0.7, 0.1), "A clearly leaks less, by 0.60 to 0.80 dB."),
        (gap(-0.2, 0.1), "A clearly leaks more, by 0.10 to 0.30 dB, which is under the 0.5 dB that counts."),
        (gap(0.7, 0.9), "A probably leaks less, but the gap could be 0.20 dB the other way."),
        (gap(-0.1, 0.9), "A perhaps leaks more, but the gap could be 0.80 dB the other way."),
        (gap(0.1, 0.2), "Any gap in leakage is under the 0.5 dB that counts."),
    ],
)
def test_certainty_follows_the_interval(d, expected):
    assert finding.LEAKAGE.sure("A", d) == expected


def test_a_lead_in_accuracy_that_is_not_clear_is_called_so():
    assert "probably more accurate, but the gap could be 0.8 points" in finding.ACCURACY.sure("A", gap(3.1, 3.9))
    assert "loses less than a point" in finding.ACCURACY.sure("A", gap(0.2, 0.5))


def measured(differences, kind):
    return Difference(differences.mean(), *intervals.interval(differences[None], kind)[0], tuple(differences.mean(1)))


def test_the_advised_seeds_settle_a_study_with_the_same_spread():
    noise = np.random.default_rng(0).normal(0, 1, 500)
    two, four = (
        noise - noise.mean() + 0.8 + 0.25 * (x / x.std(ddof=1))[:, None]
        for x in map(np.array, ([-1, 1], [-3, -1, 1, 3]))
    )
    said = finding.LEAKAGE.remedy(measured(two, "crossed"), measured(two, "images"))
    assert "2 seeds are too few" in said and "About 3 would settle it" in said
    assert [finding.LEAKAGE.is_open(measured(each, "crossed")) for each in (two, four)] == [True, False]


def test_seeds_are_not_advised_where_they_cannot_help():
    assert "add more images" in finding.ACCURACY.remedy(gap(-0.4, 3), gap(-0.4, 2.5))
    assert "seeds disagree" in finding.LEAKAGE.remedy(Difference(0.8, -1, 2.6, (-0.1, 1, 1.5)), gap(0.8, 0.01))


def found_in(name, **changes):
    kept = results(tiny.ROOT / "outputs" / name)
    return finding.Finding(kept.verdict | changes, kept.study, kept.summary, kept.comparisons)


def test_a_records_finding_gives_sizes_in_words_and_an_open_one_its_remedy():
    assert found_in("sealed-primary").sizes == [
        "Sending class scores (TOPK@64) is 14.2 points more accurate than sending compressed features (BOT@64), "
        "and leaks 0.63 dB less."
    ]
    assert not found_in("sealed-primary").remedies and "Accuracy is open" in found_in("flowers").next_steps()[0]
    assert "is as accurate as sending" in found_in("speakers").sizes[0]


def test_the_finding_says_when_another_arm_beats_the_first():
    assert found_in("sealed-primary").extremes[1].endswith("TOPK@64 is beaten by LAB.")
    assert len(found_in("flowers").extremes) == 1


def test_a_void_study_names_no_winner():
    void = found_in("sealed-primary", valid=False, outcome="void", sentence="No claim.")
    assert void.headline == "No claim." and not void.sizes + void.extremes + void.certainty


def test_a_failed_attack_is_never_the_least_leaky():
    found = found_in("speakers")
    summary = found.summary.assign(attack_failed=found.summary.arm.eq("BOT@64") * 1)
    summary.loc[summary.arm == "BOT@64", "excess"] = -5
    found = finding.Finding(
        found.decided, found.study, summary, tables.read(tiny.ROOT / "outputs/speakers", "comparisons")
    )
    assert "BOT@64" not in found.extremes[0]
    assert words.arms(summary, found.study).set_index("message")["leakage (dB)"]["BOT@64"] == "attack failed"


def test_every_built_in_format_has_its_words():
    assert words.SENDS.keys() == BUILT_IN.keys()
