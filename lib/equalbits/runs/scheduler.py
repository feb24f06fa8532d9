"""Handing the undone steps of a run to Snakemake, and saying why one failed."""

import contextlib
import io
import shutil
from pathlib import Path

from equalbits import files, paths, progress
from equalbits.files import Refusal
from equalbits.runs import steps
from equalbits.runs.manifest import Manifest
from equalbits.runs.run import CHOICES, Run
from equalbits.study import Study

SEEDS_ON_A_CARD = 3  # each has four trainings in flight
Work = dict[tuple[int, str], float]  # the cost of each unit to train, by seed and name


def check_options(options: list[str]) -> None:
    if not options:
        return
    from snakemake.cli import get_argument_parser

    if unknown := get_argument_parser().parse_known_args(options)[1]:
        raise Refusal(f"{unknown[0]} is an option of neither equalbits nor Snakemake. See `equalbits run --help`.")


def default_cores(study: Study, options: list[str]) -> int:
    """Every core. With one seed more than cores, small seeds share them all, which beats taking turns."""
    from snakemake.utils import available_cpu_count

    cores, small = available_cpu_count(), not (study.network.model or study.size or remote(options))
    return cores + (small and 1 < cores == len(study.seeds) - 1)


def abreast(study: Study, cores: int) -> int:
    """Seeds side by side. The whole study decides, so that a seed has the same threads and sums when it runs apart."""
    return max(count for count in range(1, cores + 1) if len(study.seeds) % count == 0)


def _cards() -> int:
    from equalbits.train import device

    return device.cards()


def remote(options: list[str]) -> bool:
    return any(option.split("=")[0] in ("--executor", "-e", "--profile") for option in options)


def _snakemake(run: Run, graph: steps.Graph, digest: str, cores: int, options: list[str]) -> str:
    """Run Snakemake in this process, so that nothing outlives a kill. Returns its log."""
    from snakemake.cli import main

    config: dict = {"graph": graph, "digest": digest, "cores": cores, "threads": cores // abreast(run.study, cores)}
    cards = 0 if remote(options) or run.merged else _cards()
    config["cards"] = {f"seed-{seed}": index % cards for index, seed in enumerate(run.study.seeds) if cards}
    files.write_json(run.folder / ".workflow.json", config)
    arguments = ["--snakefile", Path(__file__).with_name("Snakefile"), "--configfile", run.folder / ".workflow.json"]
    arguments += ["--directory", run.folder, "--nolock", "--drop-metadata", "--scheduler", "greedy", "--cores", cores]
    arguments += ["--jobs", 2 * len(run.study.seeds)] if remote(options) else []
    arguments += ["--resources", *(f"card{card}={SEEDS_ON_A_CARD}" for card in range(cards))] if cards else []
    log = io.StringIO()
    with contextlib.redirect_stderr(log), contextlib.suppress(SystemExit):
        main([*map(str, arguments), *options])
    return log.getvalue()


def _failure(run: Run, log: str) -> Refusal:
    failures = [files.read_json(path) for path in sorted((run.folder / steps.FAILURES).glob("[!.]*"))]
    if failures:
        step, cause = failures[0]
        advice = f"Open {paths.shown(run.folder / step)}.ipynb." if (run.folder / f"{step}.ipynb").exists() else ""
        return Refusal(f"{step} failed. {cause} {advice}\nFinished units are kept; the same command resumes.")
    if "Terminating processes on user request" in log:
        raise KeyboardInterrupt
    return Refusal("\n".join(["The run did not finish. Snakemake's last words:", *log.splitlines()[-15:]]))


def advance(run: Run, graph: steps.Graph, manifest: Manifest, work: Work, options: list[str]) -> None:
    """Take the steps of a graph that are undone. The caller holds the lock."""
    folder, digest = run.folder, manifest.fields["digest"]
    for step in steps.undone(folder, graph, digest):
        steps.stamp_file(folder, step).unlink(missing_ok=True)
    for leftover in (".snakemake", steps.FAILURES):
        shutil.rmtree(folder / leftover, ignore_errors=True)
    for partial in folder.rglob(".*.partial"):
        partial.unlink(missing_ok=True)
    manifest.save()
    with progress.shown(folder / ".progress", work, manifest.save):
        log = _snakemake(run, graph, digest, manifest.fields["cores"], options)
    with contextlib.suppress(OSError):
        manifest.save()
    if steps.undone(folder, graph, digest):
        raise _failure(run, log)


def take_choices(run: Run, choices: dict | None) -> None:
    """Have later seeds follow these formats, or else the run's own first seed. A change sends them back to 02."""
    path = run.folder / CHOICES
    if choices != (files.read_json(path) if path.exists() else None):
        for seed in run.study.seeds[1:]:
            steps.stamp_file(run.folder, f"seed-{seed}/{paths.CODECS}").unlink(missing_ok=True)
        files.write_json(path, choices) if choices else path.unlink()
