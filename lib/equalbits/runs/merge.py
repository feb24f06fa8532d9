"""`equalbits run --seeds` and `equalbits merge`: making the parts of a study apart, and joining them."""

from pathlib import Path

from equalbits import files, paths
from equalbits.files import Refusal
from equalbits.runs import parts, record, scheduler, sources, steps
from equalbits.runs.manifest import Manifest
from equalbits.runs.run import MERGED, SETTINGS, Run
from equalbits.runs.workflow import conclude
from equalbits.study import Study


def execute_seeds(run: Run, seeds: list[int], places: list[Path], cores: int | None, options: list[str]) -> None:
    """Run some seeds and make a part of each. Earlier parts give choices, finished seeds and finished units."""
    from equalbits.runs import preflight

    folder, study, identity, cores = (
        run.folder,
        run.study,
        run.identity(),
        cores or scheduler.default_cores(run.study, options),
    )
    seeds, first, given = study.among(seeds), study.seeds[0], parts.find(places)
    scheduler.check_options(options)
    for part in given:
        part.require(identity, "this run")
    with run.locked():
        run.check_freeze()
        own = parts.find(path.parent for path in folder.glob(f"{parts.FOLDER}/seed-*/{record.SUMS}"))
        finished = parts.by_seed(given + [part for part in own if part.identity == identity])
        for seed in (seed for seed in seeds if seed in finished):
            print(f"Seed {seed} is finished: {finished[seed].name}")
        if not (seeds := [seed for seed in seeds if seed not in finished]):
            return
        if study.chooses and first not in finished and first not in seeds:
            raise Refusal(f"Seed {first} chooses the formats. Add it to --seeds, or give its part with --from.")
        scheduler.take_choices(run, finished[first].formats() if study.chooses and first in finished else None)
        manifest = Manifest(folder, files.digest(identity), cores)
        preflight.check(run)
        run.begin()
        for part in (part for part in given if part.seed in seeds):
            part.copy("seed-*/**/*.safetensors", folder)
            manifest.inherit(part.manifest)
        # As many at a time as an unbroken run has abreast, so that a kill finds the earlier parts written.
        size = len(seeds) if scheduler.remote(options) else scheduler.abreast(study, cores)
        for manifest.working in (seeds[start : start + size] for start in range(0, len(seeds), size)):
            _make_parts(run, manifest, identity, options)
    print("When every seed has its part, join them with `equalbits merge`.")


def _make_parts(run: Run, manifest: Manifest, identity: parts.Identity, options: list[str]) -> None:
    """Run the seeds at work. However that ends, each leaves a part with what it has finished."""
    from equalbits.runs import preflight

    seeds, graph = manifest.working, steps.graph(run.study, manifest.working)
    try:
        scheduler.advance(run, graph, manifest, preflight.work(run, seeds), options)
    finally:
        undone = steps.undone(run.folder, graph, manifest.fields["digest"])
        for seed in seeds:
            if finished := f"seed-{seed}/{paths.STATS}" not in undone:
                manifest.note_hardware(seed)
            made = parts.write(run.folder, run.study, seed, manifest.of_part(seed, finished, identity))
            print(f"Seed {seed} is {'finished' if finished else 'unfinished'}: {paths.shown(made)}", flush=True)


def merge(places: list[Path], out: str) -> None:
    """Join one part for each seed into a new run, and take the study's own steps there."""
    joined = parts.whole(parts.find(places))
    first, settings = joined[0], files.read_json(joined[0].folder / "study.json")
    if first.manifest["part"].get("library") != sources.whole():
        first.require(first.identity | {"code": None}, "this equalbits")
    run = Run.of(Study.stored(settings, Path(out).resolve() / "code"), out)
    run.pooled_record()
    with run.locked():
        held = {"identity": first.identity, "results": [part.result() for part in joined]}
        if (run.folder / SETTINGS).exists() and not (run.merged and files.read_json(run.folder / MERGED) == held):
            raise Refusal(f"{paths.shown(run.folder)} holds another run. Choose a new or empty folder for --out.")
        files.write_json(run.folder / MERGED, held)
        files.write_json(run.folder / SETTINGS, run.study.model_dump(mode="json"))
        manifest = Manifest(run.folder, files.digest(first.identity), first.manifest["cores"])
        graph = steps.graph(run.study)
        for part in joined:
            for pattern in ("study.json", "freeze.json", "preregistration.md", "test_files.json", "*/**/*"):
                part.copy(pattern, run.folder)
            manifest.inherit(part.manifest)
        for step in (step for step in graph if step.startswith("seed-")):
            steps.stamp(run.folder, step, manifest.fields["digest"])
        run.note_pool()
        scheduler.advance(run, graph, manifest, {}, [])
        manifest.save(finished=True)
        conclude(run)
