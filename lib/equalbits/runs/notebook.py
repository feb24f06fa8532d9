"""How a notebook finds its run from its parameters."""

import ast
from pathlib import Path
from typing import TYPE_CHECKING

from IPython import get_ipython

from equalbits import files, paths
from equalbits.files import Refusal
from equalbits.runs import record
from equalbits.runs.run import SETTINGS, Run
from equalbits.study import Study
from equalbits.study.settings import NAMED

if TYPE_CHECKING:  # these bring in PyTorch, which a rerun from scores does without
    from equalbits.runs.cache import Cache
    from equalbits.runs.plan import Plan
    from equalbits.runs.saved import Saved


def _executed() -> list[str]:
    return get_ipython().user_ns["In"][1:] if get_ipython() else []


def _check_parameters(known: list[str]) -> None:
    """papermill only warns of a name it does not know, and then runs with the default."""
    for cell in (cell for cell in _executed() if cell.startswith("# Parameters\n")):
        for node in ast.walk(ast.parse(cell)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id not in known:
                raise Refusal(f"This notebook has no parameter `{node.id}`. It takes {', '.join(known)}.")


def review(folder: Path, stage: str, out: str) -> Run:
    """A rerun of one notebook from a record, which writes elsewhere."""
    record.require_intact(folder)
    settings = files.read_json(folder / "study.json")
    study = Study.stored(settings, folder / "code")
    if study.data not in NAMED:  # a record holds no data set, so one's own is looked for in the current directory
        study.data = str(Path(settings["data"]).resolve())
        study.attributes = study.attributes and str(Path(settings["attributes"]).resolve())
        if stage < paths.STATS and not Path(study.data).exists():
            raise Refusal(f"This record was made from {settings['data']}. Put that in the current directory.")
    if study.pool:
        study.pool.record = str(folder.resolve().with_name(study.pool.record))
    run = Run.of(study, out or str(paths.outputs() / "runs" / f"{folder.resolve().name}-review"))
    run.stage, run.record, run.executed = stage, folder.resolve(), _executed
    run.check_folder()
    if (run.folder / "manifest.json").exists():
        raise Refusal(f"{paths.shown(run.folder)} holds a run. Give a review a folder of its own with `-p out`.")
    files.write_json(run.folder / SETTINGS, study.model_dump(mode="json"))
    return run


def start(stage: str, study: str, out: str = "") -> Run:
    """Open the run for a bundled name, a YAML file or a run's folder, or a review of a record's folder."""
    _check_parameters(["study", "out"] + ([] if stage == paths.VERDICT else ["seed"]))
    study, out = str(study), str(out)
    for folder in (Path(study), paths.outputs().parent / study):  # Jupyter starts in the notebook's own folder
        if (folder / record.SUMS).exists():
            return review(folder, stage, out)
        if (folder / SETTINGS).exists():
            run = Run.stored(folder)
            run.check_freeze()
            break
    else:
        beside = paths.outputs().parent / study
        run = Run.of_file(str(beside) if beside.is_file() and not Path(study).is_file() else study, out)
        with run.locked():
            run.begin()
    run.stage, run.executed = stage, _executed
    return run


def of_seed(run: Run, seed: int | None) -> tuple["Plan", "Cache", "Saved"]:
    """What a seed consists of, where its units are kept, and what is there already."""
    from equalbits.runs.cache import Cache
    from equalbits.runs.saved import Saved
    from equalbits.train import device

    cache, seeds = Cache(run, seed), run.study.seeds
    device.tune()
    device.take_gpu(seeds.index(cache.seed) if cache.seed in seeds else cache.seed)
    return cache.plan, cache, Saved(cache)
