"""A step is one notebook for one seed, or for the study. Its stamp holds the hashes of what it wrote."""

from pathlib import Path
from typing import TYPE_CHECKING

from equalbits import files
from equalbits.paths import ATTACKERS, CLIENT, CODECS, SERVER, STATS, VERDICT
from equalbits.runs import record

if TYPE_CHECKING:  # every notebook's launcher imports this module, and should not wait for pydantic
    from equalbits.study import Study

FAILURES = ".failures"
Graph = dict[str, list[str]]


def graph(study: "Study", seeds: list[int] | None = None) -> Graph:
    """Each step and those it waits for, earliest first. A step is named as its notebook is, within the run.

    With `seeds`, each of those is scored by itself, and the study's own steps are left out.
    """
    first, needs = study.seeds[0], Graph()
    choosing = study.chooses and first in (seeds or study.seeds)
    for seed in seeds or study.seeds:
        client, codecs = f"seed-{seed}/{CLIENT}", f"seed-{seed}/{CODECS}"
        needs |= {client: [], codecs: [client, *([f"seed-{first}/{CODECS}"] if choosing and seed != first else [])]}
        needs |= {f"seed-{seed}/{SERVER}": [codecs], f"seed-{seed}/{ATTACKERS}": [codecs]}
        if seeds:
            needs[f"seed-{seed}/{STATS}"] = [f"seed-{seed}/{SERVER}", f"seed-{seed}/{ATTACKERS}"]
    return needs if seeds else needs | {STATS: list(needs), VERDICT: [STATS]}


def stamp_file(folder: Path, step: str) -> Path:
    return folder / ".stamps" / f"{step}.json"


def _written(folder: Path, step: str) -> dict[str, str]:
    seed, _, notebook = step.rpartition("/")
    patterns = {
        STATS: ["study.json", "pooled.json", "code/**/*", "arms.csv", "scores/*", "tables/*", "seed-*/stats/*"],
        f"{seed}/{STATS}": [f"scores/{seed}.*", f"{seed}/stats/*"],
        VERDICT: ["verdict.json", "readings.csv", "report.html"],
    }.get(step, [f"{seed}/{notebook[3:]}/**/*"])
    found = (path for pattern in [f"{step}.ipynb", *patterns] for path in folder.glob(pattern))
    return record.hashes(folder, (path for path in found if not path.name.startswith(".")))


def stamp(folder: Path, step: str, digest: str) -> None:
    files.write_json(stamp_file(folder, step), {"digest": digest, "files": _written(folder, step)})


def undone(folder: Path, steps: Graph, digest: str) -> list[str]:
    """The steps to run. Contents decide: file times mean nothing after a copy or a clone."""
    waiting: list[str] = []
    for step, needs in steps.items():
        try:
            stamped = files.read_json(stamp_file(folder, step))
        except (FileNotFoundError, ValueError):
            stamped = None
        if not stamped or set(needs) & set(waiting) or stamped != {"digest": digest, "files": _written(folder, step)}:
            waiting.append(step)
    return waiting
