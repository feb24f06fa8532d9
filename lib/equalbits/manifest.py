"""What a run says of itself: the code, the hardware, the packages and the time it took."""

import contextlib
import json
import platform
import subprocess
import time
from importlib import metadata
from pathlib import Path
from typing import Any

from equalbits import files, paths, record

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
        self.path, self.start, earlier = folder / "manifest.json", time.monotonic(), 0.0
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
            earlier = files.read_json(self.path)["wall_seconds"]
        self.start -= earlier
        versions = {"python": platform.python_version()}
        versions |= {name: found.version for name in PACKAGES.split() for found in metadata.distributions(name=name)}
        self.fields = {"format": record.FORMAT, **_commit(), "digest": digest, "cores": cores, "packages": versions}

    def save(self, devices: list[str] | None = None) -> None:
        """`devices` are those that the seeds trained on, known once the run has finished."""
        device, seconds = devices and "; ".join(sorted(set(devices))), round(time.monotonic() - self.start, 1)
        files.write_json(self.path, self.fields | {"device": device, "wall_seconds": seconds})
