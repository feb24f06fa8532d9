"""A part is one seed of a study, small enough to copy or commit. Parts made apart merge into one run."""

import hashlib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from equalbits import files, paths
from equalbits.files import Refusal
from equalbits.runs import record
from equalbits.study import Study

FOLDER = "parts"
SMALL = 2**18  # bytes: the units of this size are scores, which took far longer to make than to store
WORDS = {"plan": "preregistration", "parameters": "settings", "code": "code", "data": "data"}
Identity = dict[str, str | None]


@dataclass
class Part:
    folder: Path
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return paths.shown(self.folder)

    @property
    def seed(self) -> int:
        return self.manifest["part"]["seed"]

    @property
    def finished(self) -> bool:
        return self.manifest["part"]["finished"]

    @property
    def identity(self) -> Identity:
        return self.manifest["part"]["identity"]

    def formats(self) -> dict[str, dict[str, Any]]:
        """The options that each arm ended with."""
        arms = files.read_json(self.folder / f"scores/seed-{self.seed}.json")["arms"]
        return {name: arm["options"] for name, arm in arms.items()}

    def result(self) -> str:
        with np.load(self.folder / f"scores/seed-{self.seed}.npz") as scores:
            return files.digest({key: hashlib.sha256(scores[key].data).hexdigest() for key in scores})

    def require(self, identity: Identity, whose: str) -> None:
        if other := [word for key, word in WORDS.items() if self.identity[key] != identity[key]]:
            commit = self.manifest["commit"]
            hint = f" Its code is that of commit {commit[:12]}." if commit and "code" in other else ""
            raise Refusal(f"{self.name} was made with other {' and '.join(other)} than {whose}.{hint}")

    def copy(self, pattern: str, run: Path) -> None:
        """Give a run those of these files that it lacks."""
        for name in record.hashes(self.folder, self.folder.glob(pattern)):
            if not (run / name).exists():
                files.write(run / name, (self.folder / name).read_bytes())


def find(places: Iterable[Path]) -> list[Part]:
    """The parts at or under some folders, each checked against its hashes."""
    found = []
    for place in places:
        marks = (mark for name in (record.SUMS, "manifest.json") for mark in place.rglob(name))
        shown = {mark.parent for mark in marks if not any(p[0] == "." for p in mark.relative_to(place).parts)}
        folders = [folder for folder in sorted(shown) if not (folder / ".settings.json").exists()]
        if not folders:
            raise Refusal(f"{place} holds no part. `equalbits run STUDY --seeds SEED` makes one.")
        for folder in folders:
            record.require_intact(folder)
            if "part" not in (manifest := files.read_json(folder / "manifest.json")):
                raise Refusal(f"{paths.shown(folder)} is a record, not a part.")
            found.append(Part(folder, manifest))
    return found


def by_seed(parts: list[Part]) -> dict[int, Part]:
    """The finished part of each seed. A copy of one is harmless, but nobody may pick between two results."""
    kept: dict[int, Part] = {}
    for part in (part for part in parts if part.finished):
        if (other := kept.setdefault(part.seed, part)) is not part and other.result() != part.result():
            raise Refusal(f"{other.name} and {part.name} hold different results for seed {part.seed}.")
    return kept


def whole(parts: list[Part]) -> list[Part]:
    """One part for each seed of their study, in its order."""
    for part in parts[1:]:
        part.require(parts[0].identity, parts[0].name)
    finished, study = by_seed(parts), files.read_json(parts[0].folder / "study.json")
    if missing := [seed for seed in study["seeds"] if seed not in finished]:
        begun = {part.seed for part in parts}
        listed = ", ".join(f"{seed}{' (unfinished)' * (seed in begun)}" for seed in missing)
        raise Refusal(f"{study['name']} has seeds missing: {listed}. Make them with `equalbits run --seeds`.")
    first, *later = (finished[seed] for seed in study["seeds"])
    for part in later:
        if other := [arm for arm, options in part.formats().items() if options != first.formats()[arm]]:
            raise Refusal(f"{part.name} did not take its format of {other[0]} from {first.name}. Run it --from that.")
    return [first, *later]


def write(run: Path, study: Study, seed: int, manifest: dict[str, Any]) -> Path:
    """Write a seed's part into its run. An unfinished one has the network and the scores that are ready."""
    own, members = f"seed-{seed}", record.of_study(run, study)
    if manifest["part"]["finished"]:
        members += record.of_seed(run, study, seed)
    elif study.publishes == "all":
        scored = (path for stage in ("attackers", "stats") for path in (run / own / stage).rglob("*.safetensors"))
        members += [*run.glob(f"{own}/client/*.safetensors"), *(p for p in scored if p.stat().st_size <= SMALL)]
    shutil.rmtree(target := run / FOLDER / own, ignore_errors=True)
    record.pack(run, study, members, target, manifest)
    return target
