"""`equalbits run` and `equalbits seal`: decide what is left to do, have it done, and say how it went."""

import contextlib
from pathlib import Path

from snakemake.utils import available_cpu_count

from equalbits import files, paths
from equalbits.analysis import checks, tables, verdict
from equalbits.files import Refusal
from equalbits.report import show
from equalbits.runs import record, scheduler, steps
from equalbits.runs.manifest import Manifest
from equalbits.runs.run import SETTINGS, Run


def dry_run(run: Run, seeds: list[int] | None = None) -> None:
    from equalbits.runs import preflight

    run.check_folder()
    run.identity()
    run.check_freeze()
    if not seeds:
        run.pooled_record()
    preflight.check(run)
    units = [unit for unit, _ in preflight.units(run, run.study.among(seeds or run.study.seeds))]
    for unit in units:
        print(f"{'cached' if unit.ready else 'would train':12} seed {unit.seed}  {unit.name}")
    cached = sum(unit.ready for unit in units)
    print(f"{len(units) - cached} to train and {cached} cached in {paths.shown(run.folder)}.")


def execute(run: Run, cores: int | None, options: list[str]) -> None:
    folder, digest, graph = run.folder, files.digest(run.identity()), steps.graph(run.study)
    scheduler.check_options(options)
    run.pooled_record()
    with run.locked():
        run.check_freeze()
        scheduler.take_choices(run, None)
        if _finished(folder):
            run.note_pool()
        if steps.undone(folder, graph, digest) or options or not _finished(folder) or run.merged:
            from equalbits.runs import (
                preflight,  # PyTorch takes seconds to import, and a finished run has no use for it
            )

            manifest = Manifest(folder, digest, cores or available_cpu_count())
            preflight.check(run)
            run.begin()
            run.note_pool()
            manifest.working = run.study.seeds
            scheduler.advance(run, graph, manifest, preflight.work(run, run.study.seeds), options)
            for seed in run.study.seeds:
                manifest.note_hardware(seed)
            manifest.save(finished=True)
        conclude(run)


def _finished(folder: Path) -> str | None:
    """The digest that the run finished under, if it did."""
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
        manifest = files.read_json(folder / "manifest.json")
        return manifest["device"] and manifest["digest"]
    return None


def conclude(run: Run) -> None:
    summary, kept = tables.read(run.folder, "summary"), paths.outputs() / paths.slug(run.study.name)
    if len(secrets := tables.read_if_any(run.folder, "secrets_summary")):
        print(show.secrets(secrets).to_string(index=False), end="\n\n")
    varied = " mean_bits" * bool((summary.get("mean_bits", summary["bits"]) < summary["bits"]).any())
    print(show.plain(summary, f"arm bits{varied} accuracy nll psnr excess attacker"))
    if (kept / record.SUMS).exists() and files.read_json(kept / "study.json")["data"] == run.study.public()["data"]:
        beside = summary.merge(tables.read(kept, "summary"), on="arm", suffixes=("", "_in_record"))
        print(f"\nBeside the record {paths.shown(kept)}, outcome {files.read_json(kept / 'verdict.json')['outcome']}:")
        print(show.plain(beside, "arm accuracy accuracy_in_record psnr psnr_in_record"))
    facts = [files.read_json(run.folder / f"scores/seed-{seed}.json") for seed in run.study.seeds]
    doubts = tables.read(run.folder, "checks").query("result != 'passed'")
    notes = [*facts[0]["data"]["notes"], *checks.guessing(facts), *checks.failed_attackers(facts)]
    notes += checks.failed_attacks(tables.failed_attacks(summary))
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
        if steps.undone(run.folder, steps.graph(run.study), _finished(run.folder) or ""):
            raise Refusal(f"{name} is unfinished, or has changed since it finished. Run the study again, then seal it.")
        return record.seal(run.folder, run.study, target)
