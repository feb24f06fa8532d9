"""The real thing on generated images: the command line, Snakemake, papermill and kernels."""

import html
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tiny
from equalbits import cli, files, paths
from equalbits.analysis import tables
from equalbits.runs import record

ODD = "NA <b>*$(touch x)$*/../é,@16"
FOLDER = "my run {1}; $(touch x)"
RUN = [
    sys.executable,
    "-c",
    "import sys, equalbits.cli as cli; sys.exit(cli.main())",
    "run",
    "mine.yml",
    "--out",
    FOLDER,
]


SOFT = "        soft = self.scores"  # a line of the manual's codec, before which a test may have a statement run
FAULT = "if self.training: exec(__import__('os').environ.get('FAULT', ''), {'self': self})"


def command(folder):
    return {"args": [*RUN, "--cores", "1"], "cwd": folder, "env": os.environ | {"EQUALBITS_DATA": f"{folder}/cache"}}


def equalbits_run(folder):
    return subprocess.run(**command(folder), capture_output=True, text=True)


def write_study(folder):
    """The manual's codec, attacker and study, with fewer seeds and epochs, other images and one awkward name."""
    folder.mkdir(exist_ok=True)
    tiny.save_images(folder / "images.npz")
    for name, code in zip(("signs.py", "linear.py"), tiny.examples("python"), strict=False):
        (folder / name).write_text(code.replace(SOFT, f"        {FAULT}\n{SOFT}"))
    study, attackers = tiny.examples("yaml")
    study = re.sub(r"epochs: \d+", "epochs: 1", study).replace("[1, 2, 3]", "1") + f'  "{ODD}": {{codec: TOPK}}\n'
    (folder / "mine.yml").write_text(
        study + attackers.replace("MLP:", "MLP: {epochs: 12}") + "data: images.npz\nmin_dev_accuracy: 0\npublish: all\n"
    )


@pytest.fixture
def finished(shared, tmp_path, monkeypatch):
    def make(folder):
        write_study(folder)
        result = equalbits_run(folder)
        assert result.returncode == 0, result.stderr
        (folder / "stdout").write_text(result.stdout)

    shutil.copytree(tiny.once(shared / "finished", make), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EQUALBITS_DATA", str(tmp_path / "cache"))
    return tmp_path / FOLDER


def times(folder, pattern):
    return {path: path.stat().st_mtime_ns for path in folder.rglob(pattern)}


def test_a_run_ends_with_the_arms_the_verdict_and_a_report_that_needs_nothing_else(finished):
    said, verdict = Path("stdout").read_text(), files.read_json(finished / "verdict.json")
    page, headline = (finished / "report.html").read_text(), said.partition("Finding\n")[2].splitlines()[0].strip()
    assert verdict["valid"] and re.search("(?i)accuracy.*leakage|leakage.*accuracy", headline) and "Outcome" not in said
    assert said.count("leakage (dB)") == 1 and said.index("the custom format Signs") < said.index("How sure")
    assert "Short schedule: 1 network epoch and 1 arm epoch," in said
    assert said.endswith(f"Report: {FOLDER}/report.html\n")
    assert f"<h1>{headline}</h1>" in page and "held out for testing" in page
    assert set(re.findall(r'src="(.{10})', page)) == {"data:image"}
    links = set(re.findall(r'href="([^"]+)', page))
    assert len(links) == 7 and all((finished / link).is_file() for link in links)
    assert set(tables.read(finished, "arms")["attacker"]) == {"MLP", "Linear", "MLP-shuffled", "floor"}


def test_names_stay_text_in_paths_commands_tables_and_the_report(finished):
    assert ODD in set(tables.read(finished, "arms")["arm"])
    assert f"<td>{html.escape(ODD)}</td>" in (finished / "report.html").read_text()
    assert not list(Path().rglob("x")) and len(list((finished / "seed-1/server").iterdir())) == 4


def test_a_second_run_does_nothing_even_after_a_move(finished, capsys):
    before = times(finished, "[!.]*.*")
    assert cli.main(RUN[3:]) == 0
    assert capsys.readouterr().out == Path("stdout").read_text() and times(finished, "[!.]*.*") == before


def test_a_record_has_six_executed_notebooks_and_nothing_of_this_machine(finished, shared):
    assert cli.main(["seal", FOLDER, "--to", "kept"]) == 0
    notebooks = sorted(Path("kept").rglob("*.ipynb"), key=lambda path: path.name)
    assert [path.stem for path in notebooks] == list(paths.NOTEBOOKS)
    for path in notebooks:
        outputs = [output for cell in files.read_json(path)["cells"] for output in cell.get("outputs", [])]
        assert {output["output_type"] for output in outputs} == {"display_data"}
        assert any("image/png" in output["data"] for output in outputs)
    private = [str(shared), str(tiny.ROOT), sys.prefix, f'"{socket.gethostname()}"']
    assert not [
        (p, w) for p in Path("kept").rglob("*.*") if p.is_file() for w in private if w.encode() in p.read_bytes()
    ]


def test_a_record_is_never_overwritten_and_verify_names_each_fault(finished, capsys):
    assert cli.main(["seal", FOLDER, "--to", "kept"]) == cli.main(["verify", "kept"]) == 0
    assert cli.main(["seal", FOLDER, "--to", "kept"]) == cli.main(["run", "mine.yml", "--out", "kept"]) == 1
    assert record.faults(Path("kept")) == []
    Path("kept/arms.csv").write_text("forged")
    Path("kept/verdict.json").rename("kept/scores/new.json")
    capsys.readouterr()
    assert cli.main(["verify", "kept"]) == 1
    assert capsys.readouterr().err.split()[-6:] == [
        "changed:",
        "arms.csv",
        "added:",
        "scores/new.json",
        "missing:",
        "verdict.json",
    ]


def test_a_run_that_was_altered_cannot_be_sealed(finished, capsys):
    (finished / "arms.csv").write_text("forged")
    assert cli.main(["seal", FOLDER, "--to", "kept"]) == 1
    assert "has changed" in capsys.readouterr().err and not Path("kept").exists()


def papermill(name, *parameters):
    notebook = tiny.ROOT / "notebooks" / f"{name}.ipynb"
    return subprocess.run([sys.executable, "-m", "papermill", notebook, "out.ipynb", *parameters], capture_output=True)


@pytest.mark.slow
def test_plain_papermill_reruns_a_notebook_and_refuses_a_misspelt_parameter(finished):
    assert cli.main(["seal", FOLDER, "--to", "kept"]) == 0
    assert papermill(paths.VERDICT, "-p", "study", "kept", "-p", "out", "review").returncode == 0
    assert Path("review/verdict.json").read_text() == Path("kept/verdict.json").read_text()
    misspelt = papermill(paths.VERDICT, "-p", "studdy", "kept")
    assert misspelt.returncode == 1 and b"no parameter `studdy`" in misspelt.stderr


def as_a_terminal_would():
    """Give a command its own process group, and Ctrl-C even if the tests run where that is ignored."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.slow
def test_a_killed_and_an_interrupted_run_resume_to_the_numbers_of_an_unbroken_one(finished, tmp_path, capsys):
    folder = tmp_path / "again"
    write_study(folder)
    out, kept = folder / FOLDER, {}
    for sign, stage in ((signal.SIGKILL, "codecs"), (signal.SIGINT, "attackers")):
        pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.Popen(**command(folder), **pipe, preexec_fn=as_a_terminal_would)
        while not times(out / "seed-1" / stage, "*.safetensors"):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.02)
        assert cli.main(["run", "mine.yml", "--out", str(out)]) == 1
        assert "Another run is using" in capsys.readouterr().err
        # kill -9 hits the command alone, and Ctrl-C its whole process group.
        (os.kill if sign == signal.SIGKILL else os.killpg)(process.pid, sign)
        said = process.communicate()[0]  # returns only once no orphan holds the pipe
        kept = times(out, "*.safetensors") | kept
    assert process.returncode == 130 and "same command resumes" in said and "Traceback" not in said
    assert equalbits_run(folder).returncode == 0
    assert kept.items() <= times(out, "*.safetensors").items()
    if "CPU" in files.read_json(out / "manifest.json")["device"]:
        assert tiny.untimed(out / "arms.csv") == tiny.untimed(finished / "arms.csv")


@pytest.fixture
def while_training(finished, monkeypatch):
    """Have the manual's codec train again, and run a statement as it does. The notebook to open must be this run's."""
    shutil.rmtree(finished / "seed-1/codecs")
    (finished / "seed-1/02_codecs.ipynb").unlink()
    return lambda statement: monkeypatch.setenv("FAULT", statement)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("self.centre = self.centre * float('nan')", "The loss of SIGNS@32 hidden=64 epochs=1 was NaN"),
        (
            "import os; os.write(2, b'last words'); os.kill(os.getpid(), 9)",
            "last words.*kernel died",
        ),
        (
            "__import__('safetensors.numpy').numpy.save_file = lambda *_: open('/dev/full', 'wb', 0).write(b'1')",
            "No space",
        ),
    ],
    ids=["NaN loss", "dead kernel", "full disk"],
)
@pytest.mark.slow
def test_a_fault_ends_in_its_cause_and_the_notebook_to_open(finished, while_training, fault, cause):
    if "/dev/full" in fault and not Path("/dev/full").exists():
        pytest.skip("this system has no /dev/full")
    while_training(fault)
    result = equalbits_run(finished.parent)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert re.search(cause, result.stderr, re.DOTALL) and f"Open {FOLDER}/seed-1/02_codecs.ipynb" in result.stderr
    assert cli.main(["seal", FOLDER, "--to", "kept"]) == 1


@pytest.mark.slow
def test_a_kernel_shuts_down_in_full_and_in_silence(finished, while_training):
    while_training(
        "import atexit, os; atexit.register(open, '../closed', 'w'); atexit.register(os.write, 2, b'Traceback'); "
        "import multiprocessing, sys; self.lock = multiprocessing.Lock(); "
        "print('mind this', file=sys.stderr); raise ValueError('enough')"
    )
    said = equalbits_run(finished.parent).stderr
    assert "mind this" in said and "enough" in said and "Traceback" not in said and Path("closed").exists()


def test_seeds_are_dealt_out_over_a_hosts_gpus(monkeypatch):
    import torch

    from equalbits.runs import notebook
    from equalbits.runs.run import Run
    from equalbits.study import study_file
    from equalbits.train import device

    taken, run = [], Run.of(study_file.load(study_file.find("replication")))
    monkeypatch.setattr(device, "device", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    for seed in run.study.seeds:
        notebook.of_seed(run, seed)
    assert taken == [0, 1, 2, 3, 0, 1]


def test_a_card_holds_a_limited_number_of_seeds(workshop, monkeypatch):
    from equalbits.runs import scheduler, steps
    from equalbits.runs.run import Run

    run = Run.of_file("replication", "run")
    monkeypatch.setattr(scheduler, "_cards", lambda: 2)
    assert "Execute 6 jobs" in scheduler._snakemake(run, steps.graph(run.study), "", 6, ["--touch"])
    monkeypatch.setattr(scheduler, "_cards", lambda: 1)
    log = scheduler._snakemake(run, steps.graph(run.study), "", 6, ["--touch"])
    assert max(re.findall(r"Execute (\d+) jobs", log)) == "3"


@pytest.mark.parametrize(
    ("settings", "cores", "at_once"),
    [({}, 2, 3), ({}, 1, 1), ({}, 4, 3), ({"size": [224, 224]}, 2, 1), ({"seeds": [1, 2, 3, 4]}, 2, 2)],
)
def test_only_small_seeds_crowd_the_cores(monkeypatch, settings, cores, at_once):
    from equalbits.runs import scheduler

    monkeypatch.setattr("snakemake.utils.available_cpu_count", lambda: cores)
    study = tiny.study_file.load(tiny.study_file.find("quick")).model_copy(update=settings)
    assert scheduler.abreast(study, scheduler.default_cores(study, [])) == at_once
