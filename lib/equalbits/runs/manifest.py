"""What a run says of itself: the code, the hardware, the packages and the time it took."""

import contextlib
import json
import platform
import subprocess
import time
from importlib import metadata
from pathlib import Path
from typing import Any

from equalbits import files, paths
from equalbits.runs import sources

PACKAGES = "equalbits torch torchvision numba numpy scipy pandas pillow papermill snakemake"


def _commit() -> dict[str, Any]:
    """The checkout's commit, or the one that pip installed from. A plain wheel has none."""
    if not paths.INSTALLED and (paths.BUNDLE / ".git").exists():
        head, edits = (
            subprocess.run(["git", "-C", paths.BUNDLE, *command], capture_output=True, text=True).stdout.strip()
            for command in (["rev-parse", "HEAD"], ["status", "--porcelain", "lib", "notebooks", "params"])
        )
        return {"commit": head, "uncommitted_changes": bool(edits)}
    origin = json.loads(metadata.distribution("equalbits").read_text("direct_url.json") or "{}")
    return {"commit": origin.get("vcs_info", {}).get("commit_id"), "uncommitted_changes": None}


class Manifest:
    """Kept up to date while a run goes on, so that its time adds up even over a `kill -9`."""

    def __init__(self, folder: Path, digest: str, cores: int) -> None:
        self.folder, self.clock, self.working = folder, time.monotonic(), list[int]()
        self.seconds, self.seeds = 0.0, dict[str, dict[str, Any]]()
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
            earlier = files.read_json(folder / "manifest.json")
            self.seconds, self.seeds = earlier["wall_seconds"], earlier["seeds"]
        versions = {"python": platform.python_version()}
        versions |= {name: found.version for name in PACKAGES.split() for found in metadata.distributions(name=name)}
        self.fields = {"format": paths.FORMAT, **_commit(), "digest": digest, "cores": cores, "packages": versions}

    def inherit(self, part: dict[str, Any]) -> None:
        """Count the time that a part's seed took elsewhere, unless this run has counted it."""
        for seed, made in part["seeds"].items():
            if (more := made["wall_seconds"] - self.seeds.get(seed, {}).get("wall_seconds", 0)) >= 0:
                self.seconds, self.seeds[seed] = self.seconds + more, made

    def note_hardware(self, seed: int) -> None:
        """Once a seed is scored, its facts say what it trained on."""
        device = files.read_json(self.folder / f"scores/seed-{seed}.json")["device"]
        made = {key: self.fields[key] for key in ("commit", "uncommitted_changes", "cores", "packages")}
        self.seeds[str(seed)] = {"wall_seconds": 0.0} | self.seeds.get(str(seed), {}) | {"device": device} | made

    def save(self, finished: bool = False) -> None:
        """The seeds at work share the time since the last save. Only a finished run has a `device`."""
        passed, self.clock = time.monotonic() - self.clock, time.monotonic()
        self.seconds += passed
        for seed in self.working:
            made = self.seeds.setdefault(str(seed), {"wall_seconds": 0.0})
            made["wall_seconds"] = round(made["wall_seconds"] + passed / len(self.working), 3)
        seeds = self.seeds
        if finished:
            seeds = {str(seed): seeds[str(seed)] for seed in files.read_json(self.folder / "study.json")["seeds"]}
        device = "; ".join(sorted({made["device"] for made in seeds.values()})) if finished else None
        totals = {"device": device, "wall_seconds": round(self.seconds, 1), "seeds": seeds}
        files.write_json(self.folder / "manifest.json", self.fields | totals)

    def of_part(self, seed: int, finished: bool, identity: dict[str, str | None]) -> dict[str, Any]:
        made = self.seeds.get(str(seed), {"wall_seconds": 0.0})
        own = {"device": made.get("device"), "wall_seconds": made["wall_seconds"], "seeds": {str(seed): made}}
        return (
            self.fields
            | own
            | {"part": {"seed": seed, "finished": finished, "identity": identity, "library": sources.whole()}}
        )
