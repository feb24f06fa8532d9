"""`equalbits run` and `equalbits seal`: decide what is left to do, hand it to Snakemake, and say how it went."""

import contextlib
import io
import shutil
import sys
from pathlib import Path

from snakemake.utils import available_cpu_count

from equalbits import checks, files, paths, progress, record, show, steps, tables, verdict
from equalbits.files import Refusal
from equalbits.images import few
from equalbits.manifest import Manifest
from equalbits.run import SETTINGS, Run


def _check_options(options: list[str]) -> None:
    from snakemake.cli import get_argument_parser

    if unknown := get_argument_parser().parse_known_args(options)[1]:
        raise Refusal(f"{unknown[0]} is an option of neither equalbits nor Snakemake. See `equalbits run --help`.")


def _planned(run: Run) -> list:
    """Every unit that takes training, once the study has passed all checks that need none."""
    from equalbits import preflight  # PyTorch takes seconds to import, and a finished run has no use for it

    data = run.data(run.study.split_seed(run.study.seeds[0]))
    try:
        preflight.check(run)
    except Refusal as refusal:
        raise Refusal(f"{paths.shown(run.source) if run.source else run.study.name}: {refusal}") from None
    sizes = ", ".join(f"{count:,} {name}" for name, count in data.sizes.items())
    print(f"Images: {sizes}, in {len(data.classes)} classes ({few(data.classes)}).", file=sys.stderr)
    return preflight.units(run)


def dry_run(run: Run) -> None:
    run.check_folder()
    run.identity()
    run.check_freeze()
    units = [unit for unit, _ in _planned(run)]
    for unit in units:
        print(f"{'cached' if unit.ready else 'would train':12} seed {unit.seed}  {unit.name}")
    cached = sum(unit.ready for unit in units)
    print(f"{len(units) - cached} to train and {cached} cached in {paths.shown(run.folder)}.")


def _snakemake(run: Run, digest: str, cores: int, options: list[str]) -> str:
    """Run Snakemake in this process, so that nothing outlives a kill. Returns its log."""
    from snakemake.cli import main

    seeds = len(run.study.seeds)
    abreast = max(count for count in range(1, cores + 1) if seeds % count == 0)
    config = {"graph": steps.graph(run.study), "digest": digest, "cores": cores, "threads": cores // abreast}
    files.write_json(run.folder / ".workflow.json", config)
    remote = any(option.split("=")[0] in ("--executor", "-e", "--profile") for option in options)
    arguments = ["--snakefile", paths.PACKAGE / "Snakefile", "--configfile", run.folder / ".workflow.json"]
    arguments += ["--directory", run.folder, "--nolock", "--drop-metadata", "--scheduler", "greedy", "--cores", cores]
    arguments += ["--jobs", 2 * seeds] if remote else []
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


def execute(run: Run, cores: int | None, options: list[str]) -> None:
    folder, digest, cores = run.folder, files.digest(run.identity()), cores or available_cpu_count()
    if options:
        _check_options(options)
    with run.locked():
        run.check_freeze()
        if steps.undone(folder, run.study, digest) or options or not _finished(folder):
            manifest = Manifest(folder, digest, cores)
            work = {(unit.seed, unit.name): cost for unit, cost in _planned(run) if not unit.ready}
            run.begin()
            for step in steps.undone(folder, run.study, digest):
                steps.stamp_file(folder, step).unlink(missing_ok=True)
            for leftover in (".snakemake", steps.FAILURES):
                shutil.rmtree(folder / leftover, ignore_errors=True)
            for partial in folder.rglob(".*.partial"):
                partial.unlink(missing_ok=True)
            manifest.save()
            with progress.shown(folder / ".progress", work, manifest.save):
                log = _snakemake(run, digest, cores, options)
            if steps.undone(folder, run.study, digest):
                with contextlib.suppress(OSError):
                    manifest.save()
                raise _failure(run, log)
            manifest.save([files.read_json(folder / f"scores/seed-{seed}.json")["device"] for seed in run.study.seeds])
        _conclude(run)


def _finished(folder: Path) -> str | None:
    """The digest that the run finished under, if it did."""
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
        manifest = files.read_json(folder / "manifest.json")
        return manifest["device"] and manifest["digest"]
    return None


def _conclude(run: Run) -> None:
    summary, kept = tables.read(run.folder, "summary"), paths.outputs() / paths.slug(run.study.name)
    print(show.plain(summary, "arm bits accuracy nll psnr excess attacker"))
    if (kept / record.SUMS).exists() and files.read_json(kept / "study.json")["data"] == run.study.public()["data"]:
        beside = summary.merge(tables.read(kept, "summary"), on="arm", suffixes=("", "_in_record"))
        print(f"\nBeside the record {paths.shown(kept)}, outcome {files.read_json(kept / 'verdict.json')['outcome']}:")
        print(show.plain(beside, "arm accuracy accuracy_in_record psnr psnr_in_record"))
    facts = [files.read_json(run.folder / f"scores/seed-{seed}.json") for seed in run.study.seeds]
    doubts = tables.read(run.folder, "checks").query("result != 'passed'")
    notes = [*facts[0]["data"]["notes"], *checks.failed_attackers(facts)]
    notes += [f"{row.check} {row.result}: {row.detail}." for row in doubts.itertuples()]
    print("", *notes, *verdict.in_words(files.read_json(run.folder / "verdict.json")), sep="\n")
    print(f"\nReport: {paths.shown(run.folder / 'report.html')}")


def seal(name: str, target: Path | None) -> Path:
    """Seal the run in a folder, or that of a study by its file or its name."""
    default = Run.of_file(name).folder if Path(name).is_file() else paths.outputs() / "runs" / paths.slug(name)
    folder = next((folder for folder in (Path(name), default) if (folder / SETTINGS).exists()), None)
    if folder is None:
        raise Refusal(f"{name} is not a run. Give the folder that `equalbits run` wrote, or its study's name.")
    run = Run.stored(folder)
    with run.locked():
        if steps.undone(run.folder, run.study, _finished(run.folder) or ""):
            raise Refusal(f"{name} is unfinished, or has changed since it finished. Run the study again, then seal it.")
        return record.seal(run.folder, target)
