"""`equalbits run` and `equalbits seal`: decide what is left to do, have it done, and say how it went."""

import contextlib
import shlex
import textwrap
from pathlib import Path
from typing import Any

from equalbits import files, paths
from equalbits.analysis import checks, tables
from equalbits.files import Refusal
from equalbits.report import finding, show, words
from equalbits.runs import record, scheduler, steps
from equalbits.runs.manifest import Manifest
from equalbits.runs.run import SETTINGS, Run

WIDTH = 110
HANGING: dict[str, Any] = {"initial_indent": "  ", "subsequent_indent": "    ", "break_long_words": False}
HANGING["break_on_hyphens"] = False  # names and paths stay whole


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

            manifest = Manifest(folder, digest, cores or scheduler.default_cores(run.study, options))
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


def _beside_record(run: Run) -> list[str]:
    """One line on the record of the same name, if it has the same data and pair."""
    kept, study = paths.outputs() / paths.slug(run.study.name), run.study.public()
    if not (kept / record.SUMS).exists():
        return []
    theirs, decided = (files.read_json(kept / f"{name}.json") for name in ("study", "verdict"))
    if not decided["valid"] or any(theirs[key] != study[key] for key in ("data", "primary")):
        return []
    return [f"In the record {paths.shown(kept)}, {decided['first']} {finding.gaps(decided)}."]


def conclude(run: Run) -> None:
    folder, study = run.folder, run.study.public()
    summary, comparisons, checked = (tables.read(folder, name) for name in ("summary", "comparisons", "checks"))
    found = finding.Finding(files.read_json(folder / "verdict.json"), study, summary, comparisons)
    facts, told = tables.load_facts(folder), tables.read_if_any(folder, "secrets_summary")
    skipped = [f"Check {row.check} not run: {row.detail}." for row in checked.query("result == 'not run'").itertuples()]
    if len(told):
        print(show.plain(show.formatted(show.secrets(told))), end="\n\n")
    print(*facts[0]["data"]["notes"], *skipped, *checks.commonest(facts), sep="\n", end="\n\n")
    print(show.plain(words.arms(summary, study)), textwrap.fill(f"{words.LEAKAGE} {words.LOG_LOSS}", WIDTH), sep="\n\n")
    sections = {
        "Finding": [*found.secrets(told), found.headline, *found.sizes, *found.extremes],
        "How sure": [*checks.warnings(facts, checked, found.failed), *found.certainty, *_beside_record(run)],
        "What next": found.next_steps(shlex.quote(paths.shown(folder))),
    }
    for heading, sentences in sections.items():
        print(f"\n{heading}", *(textwrap.fill(sentence, WIDTH, **HANGING) for sentence in sentences), sep="\n")
    print(f"\nReport: {paths.shown(folder / 'report.html')}")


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
