"""A record is the lasting part of a finished run, with a hash of every file."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from equalbits import files, paths
from equalbits.files import Refusal

if TYPE_CHECKING:
    from equalbits.study import Study

SUMS = "SHA256SUMS"
RESULTS = ["manifest.json", "pooled.json", "arms.csv", "readings.csv", "verdict.json", "report.html"]
RESULTS += [f"{paths.STATS}.ipynb", f"{paths.VERDICT}.ipynb"]
RESULTS += [
    f"tables/{name}.csv" for name in ("summary", "comparisons", "probes", "checks", "secrets", "secrets_summary")
]
LITTER = {".DS_Store", ".ipynb_checkpoints", "__pycache__"}  # left behind by merely looking at a record


def hashes(folder: Path, members: Iterable[Path]) -> dict[str, str]:
    names = sorted(path.relative_to(folder) for path in members if path.is_file())
    return {name.as_posix(): files.sha256(folder / name) for name in names if not LITTER & set(name.parts)}


def faults(folder: Path) -> list[str]:
    """A line for every file that was changed, removed or added since the seal."""
    if not (folder / SUMS).is_file():
        return [f"missing: {SUMS} (a run becomes a record through `equalbits seal`)"]
    sealed = {line[66:]: line[:64] for line in (folder / SUMS).read_text("utf-8", "replace").splitlines()}
    found = hashes(folder, (path for path in folder.rglob("*") if path != folder / SUMS))
    if not sealed:
        return [f"changed: {SUMS}"]
    return [
        f"{'added' if name not in sealed else 'missing' if name not in found else 'changed'}: {name}"
        for name in sorted(sealed | found)
        if sealed.get(name) != found.get(name)
    ]


def require_intact(folder: Path) -> None:
    if found := faults(folder):
        raise Refusal("\n  ".join([f"{paths.shown(folder)} does not verify:", *found]))
    if (version := files.read_json(folder / "manifest.json")["format"]) > paths.FORMAT:
        raise Refusal(f"{paths.shown(folder)} has format {version}. Upgrade equalbits to read it.")


def of_study(run: Path, study: "Study") -> list[Path]:
    """The files that say what ran. Each file of a record is named, so that none is there by chance."""
    frozen = ["freeze.json", "preregistration.md"] if study.preregistration else []
    return [*(run / name for name in ["study.json", *frozen]), *run.glob("code/**/*.py")]


def of_seed(run: Path, study: "Study", seed: int) -> list[Path]:
    """A seed's notebooks and scores. The first may add enough to rerun any notebook for the primary pair."""
    names = [f"seed-{seed}/{name}.ipynb" for name in paths.NOTEBOOKS[:4]]
    names += [f"scores/seed-{seed}.{ending}" for ending in ("npz", "json")]
    if (run / ".merged.json").exists() or (run / f".stamps/seed-{seed}/{paths.STATS}.json").exists():
        names.append(f"seed-{seed}/{paths.STATS}.ipynb")
    names += ["test_files.json"] if study.publishes == "all" else []
    kept = seed == study.seeds[0] and study.keep_weights and study.publishes == "all"
    places = ["client", *(f"codecs/{paths.slug(arm)}" for arm in study.primary)] if kept else []
    return [
        *(run / name for name in names),
        *(p for place in places for p in run.glob(f"seed-{seed}/{place}/*.safetensors")),
    ]


def _repack(source: Path, target: Path) -> None:
    """The same arrays under bzip2, which NumPy reads as it does its own .npz, in about a fifth less room."""
    with zipfile.ZipFile(source) as loose, zipfile.ZipFile(target, "w") as tight:
        for member in loose.infolist():
            tight.writestr(member, loose.read(member), zipfile.ZIP_BZIP2)


def seal(run: Path, study: "Study", target: Path | None = None) -> Path:
    """Copy a finished run into a new record."""
    target = target or paths.outputs() / paths.slug(study.name)
    if target.exists():
        raise Refusal(f"{paths.shown(target)} exists, and a record is never overwritten. Seal elsewhere with --to.")
    members = [*of_study(run, study), *(path for seed in study.seeds for path in of_seed(run, study, seed))]
    pack(run, study, [*members, *(run / name for name in RESULTS)], target)
    return target


def pack(run: Path, study: "Study", members: list[Path], target: Path, manifest: dict | None = None) -> None:
    """Copy some of a run's files into a new folder with their hashes. It appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".sealing-", dir=target.parent) as scratch:
        draft = Path(scratch) / "record"
        for path in (path for path in members if path.is_file() and path.name[0] != "."):
            (draft / path.relative_to(run)).parent.mkdir(parents=True, exist_ok=True)
            copy = _repack if path.match("scores/*.npz") else shutil.copyfile
            copy(path, draft / path.relative_to(run))
        if study.publishes != "all":
            from equalbits.runs import publishing

            publishing.redact(draft, pictures=study.publishes == "pictures")
        if manifest:
            files.write_json(draft / "manifest.json", manifest)
        files.write(draft / SUMS, "".join(f"{sha}  {name}\n" for name, sha in hashes(draft, draft.rglob("*")).items()))
        draft.rename(target)
