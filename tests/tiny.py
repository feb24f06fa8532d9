"""Generated images, and studies small enough for tests."""

import contextlib
import re
from pathlib import Path
from unittest import mock

import nbformat
import numpy as np
import pandas as pd
from filelock import FileLock

from equalbits import paths
from equalbits.report import page
from equalbits.runs import execute, steps, workflow
from equalbits.runs.run import Run
from equalbits.study import study_file

ROOT = Path(__file__).parents[1]
DRAWING = False  # figures are built, but labelled and rendered only for the tests that look at them


def images(classes=10, each=12, seed=0):
    """Blocky noise over a faint colour for each class. Grey is then a good guess, so one epoch passes V1 and V2."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), each)
    blocks = rng.integers(118, 138, (classes, 1, 1, 3))[labels] + rng.integers(-100, 100, (len(labels), 4, 4, 3))
    return blocks.repeat(8, 1).repeat(8, 2).astype(np.uint8), labels


def save_images(path, **size):
    pictures, labels = images(**size)
    np.savez(path, images=pictures, labels=labels, speaker=pictures[:, 0, 0, 0] // 64)


def shrunk(name, data, seeds):
    """A bundled study with all its arms, attackers and rows, but one epoch of everything."""
    study = study_file.load(study_file.find(name))
    study.seeds, study.data, study.min_dev_accuracy = study.seeds[:seeds], str(data), 0
    study.publish, study.server_size = "all", 28
    study.size = study.size and [66, 66]
    study.network.epochs, study.judge_epochs = 1, min(1, study.judge_epochs)
    for arm in study.arms.values():
        arm.training.epochs = min(1, arm.training.epochs)
    for attacker in study.attackers.values():
        attacker.epochs, attacker.queries = 1, min(1, attacker.queries)
        attacker.curve = [10 * (point + 1) for point in range(len(attacker.curve))]
    return study


def execute_here(name, target, **parameters):
    """Run a notebook's cells in this process. A kernel takes longer to start than a tiny study does to run."""
    notebook, space = execute.source(name), {}
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):

        def display(data, metadata, raw, cell=cell):
            cell.outputs.append(nbformat.v4.new_output("display_data", data, metadata=metadata))

        with mock.patch("equalbits.report.show.display", display), contextlib.ExitStack() as stack:
            for slow in () if DRAWING else ("figures._label", "show.figure"):
                stack.enter_context(mock.patch(f"equalbits.report.{slow}"))
            exec(cell.source, space)
        space |= parameters if "parameters" in cell.metadata.get("tags", []) else {}
    Path(target).parent.mkdir(exist_ok=True)
    nbformat.write(notebook, target)
    return space


def _in_order(run, graph, digest, cores, options):
    with contextlib.chdir(run.folder):
        for step in steps.undone(run.folder, graph, digest):
            seed, _, name = step.rpartition("/")
            execute_here(step, f"{step}.ipynb", study=".", seed=int(seed.removeprefix("seed-")) if seed else None)
            if name == paths.VERDICT:
                with contextlib.nullcontext() if DRAWING else mock.patch.object(page, "figures") as figures:
                    if figures:
                        figures.svg.return_value = b""
                    page.write(run.folder)
            steps.stamp(run.folder, step, digest)
    return ""


def here():
    """Have this process stand in for Snakemake and the kernels."""
    return mock.patch("equalbits.runs.scheduler._snakemake", _in_order)


def run_here(study):
    """`equalbits run`, with this process in place of Snakemake and the kernels."""
    run = Run.of_file(study) if isinstance(study, str) else Run.of(study)
    with here():
        workflow.execute(run, 1, [])
    return run


def untimed(path):
    """A file's text. A table loses its one measured column, which is the client's time."""
    if "client_ms" not in (text := Path(path).read_text()).partition("\n")[0]:
        return text
    return pd.read_csv(path, dtype=str, keep_default_na=False).drop(columns="client_ms").to_csv()


def examples(language, page="own-work"):
    """The manual's code blocks, to be run as they are written."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)


def once(folder, make):
    """Have one test worker make a folder that all of them need."""
    with FileLock(f"{folder}.lock"):
        if not Path(f"{folder}.made").exists():
            make(folder)
            Path(f"{folder}.made").touch()
    return folder
