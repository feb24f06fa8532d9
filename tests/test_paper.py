import importlib
import shutil
import subprocess

import pytest
from PIL import Image

import tiny
from equalbits import files
from equalbits.files import Refusal


@pytest.fixture
def records(monkeypatch):
    monkeypatch.syspath_prepend(tiny.ROOT / "paper")
    return importlib.import_module("records")


def test_a_broken_reference_or_citation_fails_the_render(tmp_path):
    for name in ("_quarto.yml", "check_references.py", "references.bib"):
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


def test_the_readme_shows_the_records_figure_and_numbers(records):
    record, readme = records.load()["matched-cpu"], (tiny.ROOT / "README.md").read_text()
    with Image.open(tiny.ROOT / "docs/tradeoff.png") as figure:  # a copy of paper/_figures/matched-cpu-tradeoff.png
        assert figure.info["Source"] == files.sha256(record.folder / "tables/summary.csv")
    for name in ("TOPK@64", "BOT@64", "MATCH@64", "TOPK@64-separable", "POST@6-separable"):
        arm = record.arms.loc[name]
        assert f"| {name} | {arm.bits:.0f} | {arm.accuracy:.1%} | {arm.nll:.3f} | {arm.excess:.2f} |" in readme


def test_the_readme_gives_the_figures_of_flowers_and_speakers(records):
    kept, readme = records.load(), " ".join((tiny.ROOT / "README.md").read_text().split())
    for name in ("LAB", "BOT@4096", "CASCADE@8192", "WEBP@8192", "JPEG@8192"):
        arm = kept["flowers"].arms.loc[name]
        assert f"({name}) | {arm.mean_bits:,.0f} | {arm.accuracy:.1%} | {arm.excess:.1f} |" in readme
    named = kept["speakers"].secrets_summary.set_index("arm").accuracy
    assert f"speakers {named['TOPK@64']:.0%} of the time" in readme and f"gets {named['DOUBT@5']:.0%}," in readme


def test_the_readme_gives_the_reproductions_verdict(records):
    verdict, readme = records.load()["sealed-primary"].verdict, (tiny.ROOT / "README.md").read_text()
    assert f"| ours | {verdict['d_accuracy']:.1f} | {verdict['d_leak']:.2f} | {verdict['outcome']} |" in readme


def test_the_paper_marks_what_the_primary_rows_leave_out(records):
    published, ours = importlib.import_module("published"), records.load()["sealed-primary"]
    table = published.beside(ours, None).set_index(["study", "figure"])["ours"]
    ran = [figure.split(":")[0] for figure, text in table["sealed"].items() if ":" in figure and text != "not run"]
    assert ran == ["BOT@64", "TOPK@64", "LAB"] and set(table["replication"]) == {"not run"}
    lacking = published.unrun(ours)
    assert len(lacking) == 5 and "RAW-native" in lacking[0] and "BOT@64" not in lacking[0]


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
