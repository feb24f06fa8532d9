"""`equalbits run` and `equalbits seal`: decide what is left to do, hand it to Snakemake, and say how it went."""

import contextlib
import io
import shutil
import sys
from pathlib import Path

from snakemake.utils import available_cpu_count

from equalbits import checks, files, parts, paths, progress, record, show, sources, steps, tables, verdict
from equalbits.files import Refusal
from equalbits.images import few
from equalbits.manifest import Manifest
from equalbits.run import CHOICES, MERGED, SETTINGS, Run
from equalbits.study import Study

SEEDS_ON_A_CARD = 3  # each has four trainings in flight
Work = dict[tuple[int, str], float]  # the cost of each unit to train, by seed and name


def _check_options(options: list[str]) -> None:
    if not options:
        return
    from snakemake.cli import get_argument_parser

    if unknown := get_argument_parser().parse_known_args(options)[1]:
        raise Refusal(f"{unknown[0]} is an option of neither equalbits nor Snakemake. See `equalbits run --help`.")


def _planned(run: Run, seeds: list[int]) -> list:
    """Every unit that takes training, once the study has passed all checks that need none."""
    from equalbits import preflight  # PyTorch takes seconds to import, and a finished run has no use for it

    data = run.data(run.study.split_seed(run.study.seeds[0]))
    try:
        preflight.check(run)
    except Refusal as refusal:
        raise Refusal(f"{paths.shown(run.source) if run.source else run.study.name}: {refusal}") from None
    sizes = ", ".join(f"{count:,} {name}" for name, count in data.sizes.items())
    print(f"Images: {sizes}, in {len(data.classes)} classes ({few(data.classes)}).", file=sys.stderr)
    return preflight.units(run, seeds)


def dry_run(run: Run, seeds: list[int] | None = None) -> None:
    run.check_folder()
    run.identity()
    run.check_freeze()
    if not seeds:
        run.pooled_record()
    units = [unit for unit, _ in _planned(run, _among(run.study, seeds or run.study.seeds))]
    for unit in units:
        print(f"{'cached' if unit.ready else 'would train':12} seed {unit.seed}  {unit.name}")
    cached = sum(unit.ready for unit in units)
    print(f"{len(units) - cached} to train and {cached} cached in {paths.shown(run.folder)}.")


def _abreast(study: Study, cores: int) -> int:
    """Seeds side by side. The whole study decides, so that a seed has the same threads and sums when it runs apart."""
    return max(count for count in range(1, cores + 1) if len(study.seeds) % count == 0)


def _cards() -> int:
    from equalbits import device

    return device.cards()


def _remote(options: list[str]) -> bool:
    return any(option.split("=")[0] in ("--executor", "-e", "--profile") for option in options)


def _snakemake(run: Run, graph: steps.Graph, digest: str, cores: int, options: list[str]) -> str:
    """Run Snakemake in this process, so that nothing outlives a kill. Returns its log."""
    from snakemake.cli import main

    config: dict = {"graph": graph, "digest": digest, "cores": cores, "threads": cores // _abreast(run.study, cores)}
    cards = 0 if _remote(options) or run.merged else _cards()
    config["cards"] = {f"seed-{seed}": index % cards for index, seed in enumerate(run.study.seeds) if cards}
    files.write_json(run.folder / ".workflow.json", config)
    arguments = ["--snakefile", paths.PACKAGE / "Snakefile", "--configfile", run.folder / ".workflow.json"]
    arguments += ["--directory", run.folder, "--nolock", "--drop-metadata", "--scheduler", "greedy", "--cores", cores]
    arguments += ["--jobs", 2 * len(run.study.seeds)] if _remote(options) else []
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


def _advance(run: Run, graph: steps.Graph, manifest: Manifest, work: Work, options: list[str]) -> None:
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


def _work(run: Run, seeds: list[int]) -> Work:
    return {(unit.seed, unit.name): cost for unit, cost in _planned(run, seeds) if not unit.ready}


def _note_pool(run: Run) -> None:
    """Name the record that the study pools with. Only the study's own steps wait for it, and depend on it."""
    if pooled := run.pooled_record():
        files.write_json(run.folder / "pooled.json", {pooled.name: files.sha256(pooled / record.SUMS)})
    else:
        (run.folder / "pooled.json").unlink(missing_ok=True)


def _take_choices(run: Run, choices: dict | None) -> None:
    """Have later seeds follow these formats, or else the run's own first seed. A change sends them back to 02."""
    path = run.folder / CHOICES
    if choices != (files.read_json(path) if path.exists() else None):
        for seed in run.study.seeds[1:]:
            steps.stamp_file(run.folder, f"seed-{seed}/{paths.CODECS}").unlink(missing_ok=True)
        files.write_json(path, choices) if choices else path.unlink()


def execute(run: Run, cores: int | None, options: list[str]) -> None:
    folder, digest, graph = run.folder, files.digest(run.identity()), steps.graph(run.study)
    _check_options(options)
    run.pooled_record()
    with run.locked():
        run.check_freeze()
        _take_choices(run, None)
        if _finished(folder):
            _note_pool(run)
        if steps.undone(folder, graph, digest) or options or not _finished(folder) or run.merged:
            manifest, work = Manifest(folder, digest, cores or available_cpu_count()), _work(run, run.study.seeds)
            run.begin()
            _note_pool(run)
            manifest.working = run.study.seeds
            _advance(run, graph, manifest, work, options)
            for seed in run.study.seeds:
                manifest.note_hardware(seed)
            manifest.save(finished=True)
        _conclude(run)


def _among(study: Study, seeds: list[int]) -> list[int]:
    if strangers := [seed for seed in seeds if seed not in study.seeds]:
        raise Refusal(f"{strangers[0]} is not a seed of {study.name}. Use some of {study.seeds}.")
    return [seed for seed in study.seeds if seed in seeds]


def execute_seeds(run: Run, seeds: list[int], places: list[Path], cores: int | None, options: list[str]) -> None:
    """Run some seeds and make a part of each. Earlier parts give choices, finished seeds and finished units."""
    folder, study, identity, cores = run.folder, run.study, run.identity(), cores or available_cpu_count()
    seeds, first, given = _among(study, seeds), study.seeds[0], parts.find(places)
    _check_options(options)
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
        _take_choices(run, finished[first].formats() if study.chooses and first in finished else None)
        manifest = Manifest(folder, files.digest(identity), cores)
        _planned(run, [])
        run.begin()
        for part in (part for part in given if part.seed in seeds):
            part.copy("seed-*/**/*.safetensors", folder)
            manifest.inherit(part.manifest)
        # As many at a time as an unbroken run has abreast, so that a kill finds the earlier parts written.
        size = len(seeds) if _remote(options) else _abreast(study, cores)
        for manifest.working in (seeds[start : start + size] for start in range(0, len(seeds), size)):
            _make_parts(run, manifest, identity, options)
    print("When every seed has its part, join them with `equalbits merge`.")


def _make_parts(run: Run, manifest: Manifest, identity: parts.Identity, options: list[str]) -> None:
    """Run the seeds at work. However that ends, each leaves a part with what it has finished."""
    from equalbits import preflight

    seeds, graph = manifest.working, steps.graph(run.study, manifest.working)
    work = {(unit.seed, unit.name): cost for unit, cost in preflight.units(run, seeds) if not unit.ready}
    try:
        _advance(run, graph, manifest, work, options)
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
        manifest, graph = (
            Manifest(run.folder, files.digest(first.identity), first.manifest["cores"]),
            steps.graph(run.study),
        )
        for part in joined:
            for pattern in ("study.json", "freeze.json", "preregistration.md", "*/**/*"):
                part.copy(pattern, run.folder)
            manifest.inherit(part.manifest)
        for step in (step for step in graph if step.startswith("seed-")):
            steps.stamp(run.folder, step, manifest.fields["digest"])
        _note_pool(run)
        _advance(run, graph, manifest, {}, [])
        manifest.save(finished=True)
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
    notes = [*facts[0]["data"]["notes"], *checks.guessing(facts), *checks.failed_attackers(facts)]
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
