import importlib
import shutil
import subprocess

import pytest

import tiny
from equalbits import files
from equalbits.files import Refusal


@pytest.fixture
def records(monkeypatch):
    monkeypatch.syspath_prepend(tiny.ROOT / "paper")
    return importlib.import_module("records")


def test_a_broken_reference_or_citation_fails_the_render(tmp_path):
    for name in ("_quarto.yml", "finish.py", "references.bib"):
        shutil.copy(tiny.ROOT / "paper" / name, tmp_path)
    (tmp_path / "index.qmd").write_text("# One {#sec-one}\n\nSee @sec-one, @fig-gone, @symbolon2026 and @nobody.\n")
    result = subprocess.run(["quarto", "render", tmp_path, "--to", "html"], capture_output=True, text=True)
    assert result.returncode != 0 and "Broken references: @fig-gone, nobody\n" in result.stderr


def test_the_paper_refuses_a_record_that_does_not_verify(records, workshop):
    shutil.copytree(tiny.ROOT / "outputs/quick", workshop / "outputs/quick")
    assert list(records.load()) == ["quick"]
    (workshop / "outputs/quick/tables/summary.csv").write_text("forged")
    with pytest.raises(Refusal, match=r"changed: tables/summary\.csv"):
        records.load()


README = " ".join((tiny.ROOT / "README.md").read_text().split())


def test_the_readmes_tables_are_the_records(records):
    kept = records.load()
    source = files.sha256(kept["matched-cpu"].folder / "tables/summary.csv")
    assert source in (tiny.ROOT / "docs/tradeoff.svg").read_text()  # a copy of paper/_figures/matched-cpu-main.svg
    for name, digits, rows in (
        ("matched-cpu", 2, {"BOT@64": "features", "MATCH@64": "code", "TOPK@64": "scores"}),
        ("matched-cpu", 2, {"TOPK@64-separable": "extra network", "POST@6-separable": "better network"}),
        ("flowers", 1, {"LAB": "alone", "BOT@4096": "features", "CASCADE@8192": "unsure", "JPEG@8192": "JPEG"}),
    ):
        for arm, ending in rows.items():
            ours = kept[name]
            assert (
                f"{ending} | {ours.bits(arm)} | {ours.accuracy(arm)} | {ours.arms.excess[arm]:.{digits}f} |" in README
            )


def test_the_readmes_sentences_are_the_records(records):
    kept = records.load()
    named, verdict = kept["speakers"].secrets_summary.set_index("arm").accuracy, kept["sealed-primary"].verdict
    assert f"speakers {named['TOPK@64']:.0%} of the time" in README and f"gets {named['DOUBT@5']:.0%}," in README
    assert f"{verdict['d_accuracy']:.1f} points more accurate and {verdict['d_leak']:.2f} dB less leaky" in README
    joint, pair = kept["end-to-end"], ("TOPK@64", "BOT@64")
    leak = joint.difference(pair, "leak", "Decoder-S")["mean"]  # the attacker of the figures before it
    assert f"the gaps are {joint.lead(*pair, 'accuracy')} and {leak:.2f} dB." in README
    assert f"within {kept['flowers'].lead('JPEG@8192', 'CASCADE@8192', 'accuracy')} of always" in README


def test_a_sentence_that_claims_the_wrong_direction_stops_the_render(records):
    ours = records.load()["matched-cpu"]
    assert ours.lead("TOPK@64", "BOT@64", "leak") == "0.68 dB"
    assert ours.change(("TOPK@64", "BOT@64"), "leak").startswith("−0.68 dB (−")
    for metric in ("accuracy", "leak", "nll"):
        with pytest.raises(AssertionError, match="does not lead"):
            ours.lead("BOT@64", "TOPK@64", metric)
    with pytest.raises(AssertionError, match="holds 0"):
        ours.span(("TOPK@64", "MATCH@64"), "accuracy")


def test_the_paper_marks_what_the_primary_rows_leave_out(records):
    published, ours = importlib.import_module("published"), records.load()["sealed-primary"]
    table = published.beside("sealed", ours).set_index("figure")["ours"]
    assert [arm for arm in published.PUBLISHED["sealed"]["arms"] if table[arm] != "not run"] == [
        "BOT@64",
        "TOPK@64",
        "LAB",
    ]
    assert set(published.beside("replication", None)["ours"]) == {"not run"}


@pytest.mark.parametrize(
    ("arm", "measure", "shift", "outcome", "expected"),
    [
        ("LAB", "psnr", 0.14, "R1", "yes yes yes yes"),
        ("RAW@256", "accuracy", 0.09, "R1", "no yes yes yes"),
        ("BOT@1024", "accuracy", 0.011, "R1", "no no yes yes"),
        ("BOT@1024", "accuracy", -0.011, "R1", "yes no yes yes"),
        ("BOT@1024", "psnr", 0.29, "R2", "yes yes yes no"),
        ("BOT@1024", "psnr", -0.31, "R1", "yes no yes yes"),
        ("LAB", "psnr", 0.16, "R1", "yes yes no yes"),
        ("LAB", "nll", -0.03, "void", "yes yes no no"),
    ],
)
def test_a_published_claim_falls_outside_its_band(records, arm, measure, shift, outcome, expected):
    claims = importlib.import_module("claims")
    arms = claims.THEIRS.copy()
    arms.loc[arm, measure] += shift
    assert " ".join(claims.read(arms, {"outcome": outcome, "d_leak": 0.6})["holds"]) == expected


def test_a_claim_without_its_record_is_marked_and_not_judged(records):
    rows = importlib.import_module("claims").read(records.load()["sealed-primary"].arms, None)
    assert list(rows["ours"] == "not run") == list(rows["holds"] == "") == [True, True, False, True]


def test_a_planned_study_is_listed_as_not_run_until_it_is_reported(records, workshop, capsys):
    planned, ours = importlib.import_module("planned"), records.Record(tiny.ROOT / "outputs/sealed-primary")
    planned.list_unrun({"cut1": ours})
    planned.report(ours)
    said = capsys.readouterr().out
    assert said.count("Not run") == 6 and "`cut1`" not in said and "TOPK@64 wins on accuracy and on leakage." in said
    assert (workshop / "_figures/sealed-primary-tradeoff.svg").exists() and "| BOT@64 | 64 | 68.8% |" in said


@pytest.fixture
def readings(records):
    """A record in which every hypothesis stands, for a test to alter, and a way to read them again."""
    ours = records.Record(tiny.ROOT / "outputs/one-seed")
    return ours, lambda: list(importlib.import_module("hypotheses").read(ours)["reading"])


@pytest.mark.parametrize(("leak", "expected"), [("L=", "stands"), ("L-", "stands"), ("L+", "falls"), ("L?", "open")])
def test_the_primary_hypothesis_follows_the_leakage_reading(readings, leak, expected):
    ours, read = readings
    ours.verdict["leak_reading"] = leak
    assert read() == [expected, "stands", "stands"]


@pytest.mark.parametrize(("axis", "value"), [("accuracy", 0.839), ("nll", 0.51), ("excess", 0.131)])
def test_the_better_message_falls_on_any_one_axis(readings, axis, value):
    ours, read = readings
    ours.arms.loc["POST@6-separable", axis] = value
    assert read() == ["stands", "falls", "stands"]


@pytest.mark.parametrize(("metric", "gain"), [("accuracy", 5.0), ("leak", -0.1)])
def test_the_third_hypothesis_falls_if_the_format_gives_the_accuracy_or_no_leakage(readings, metric, gain):
    ours, read = readings
    rows = ours.comparisons.eval("second == 'TOPK@64-separable'") & (ours.comparisons["metric"] == metric)
    ours.comparisons.loc[rows, "mean"] = gain
    assert read() == ["stands", "stands", "falls"]


@pytest.mark.parametrize(("lead", "excess", "expected"), [(0.49, 0.13, False), (0.5, 0.1, True), (0.0, 0.131, True)])
def test_the_follow_up_overturns_a_finding_at_either_preregistered_threshold(records, lead, excess, expected):
    ours = records.Record(tiny.ROOT / "outputs/follow-up")
    ours.verdict["d_leak"], ours.arms.loc["POST@6-separable", "excess"] = lead, excess
    assert importlib.import_module("hypotheses").overturned(ours) == expected


def test_the_readme_is_right_that_the_convolutional_attacker_rebuilt_no_more(records):
    psnr = records.load()["follow-up"].rows.query("role == 'attack'").pivot_table("psnr", "arm", "attacker").dropna()
    assert len(psnr) == 4 and (psnr["Decoder-S-query"] <= psnr["MLP-query"]).all()
