"""Opening runs and records, those of the last release among them."""

import subprocess
import sys
from pathlib import Path

import pytest

import equalbits
import tiny
from equalbits import cli, files, paths
from equalbits.files import Refusal

RELEASE = "235ee4d"
OLD_RUN = """
import pathlib, tiny, equalbits.layers
equalbits.layers.FEWEST = 10**9  # spares compiling the kernels a second time
for name, code in zip(("signs.py", "linear.py"), tiny.examples("python")):
    pathlib.Path(name).write_text(code)
study, attackers = tiny.examples("yaml")
study = study.replace("epochs: 5", "epochs: 1").replace("epochs: 3", "epochs: 1").replace("[1, 2, 3]", "[1, 2]")
pathlib.Path("mine.yml").write_text(study + attackers + "data: images.npz")
tiny.run_here("mine.yml")
"""


def test_results_are_data_frames_and_a_figure_without_pytorch():
    script = (
        "import sys, equalbits; r = equalbits.results('outputs/matched-cpu'); figure = r.figure()\n"
        "print(len(r.summary), r.arms.seed.nunique(), r.comparisons.shape[1], len(figure.axes), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tiny.ROOT).split() == b"21 3 9 2 False".split()


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(Refusal, match="neither a finished run nor a record"):
        equalbits.results(tmp_path)


@pytest.mark.slow
def test_a_run_that_the_last_release_finished_can_be_sealed_and_reviewed(workshop):
    members = ["lib", "notebooks", "params", "docs/own-work.md", "tests/tiny.py"]
    archive = subprocess.run(["git", "-C", tiny.ROOT, "archive", RELEASE, *members], capture_output=True)
    if archive.returncode:
        pytest.skip("this copy lacks the git history")
    Path("old").mkdir()
    subprocess.run(["tar", "x", "-C", "old"], input=archive.stdout, check=True)
    subprocess.check_call([sys.executable, "-c", f"import sys; sys.path[:0] = 'old/lib', 'old/tests'\n{OLD_RUN}"])
    assert cli.main(["seal", "old/outputs/runs/mine", "--to", "kept"]) == cli.main(["verify", "kept"]) == 0
    assert equalbits.results("kept").manifest["format"] == 1 and not list(Path("kept").rglob("*.safetensors"))
    for name in (paths.STATS, paths.VERDICT):
        tiny.execute_here(name, "out.ipynb", study="kept", out="review")
    for name in ("arms.csv", "tables/comparisons.csv", "tables/checks.csv"):
        assert Path("review", name).read_text() == Path("kept", name).read_text()
    assert files.read_json(Path("review/verdict.json")) == equalbits.results("old/outputs/runs/mine").verdict
    assert cli.main(["run", "mine.yml", "--dry-run"]) == 0  # the release's own examples still pass the rehearsal
