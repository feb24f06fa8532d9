"""Every bundled study on a tiny schedule, and every committed record: audited, and rerun as a reviewer would."""

import ast
import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import tiny
from equalbits import datasets, files, paths
from equalbits.analysis import tables
from equalbits.files import Refusal
from equalbits.runs import merge, record, workflow
from equalbits.runs.run import Run

RECORDS = sorted(sums.parent for sums in (tiny.ROOT / "outputs").glob(f"*/{record.SUMS}"))
WITH_WEIGHTS = [folder for folder in RECORDS if files.read_json(folder / "study.json")["keep_weights"]]
STUDIES = sorted(path.stem for path in (tiny.ROOT / "params").glob("*.yml"))


def audit(folder):
    script = "replication" if files.read_json(folder / "study.json")["pool"] else "sealed"
    return subprocess.run(
        [sys.executable, tiny.ROOT / f"tests/audit/{script}.py", folder], capture_output=True, text=True
    )


def assert_audited_and_reproduced(folder):
    result = audit(folder)
    assert result.returncode == 0, result.stdout + result.stderr
    for name in (paths.STATS, paths.VERDICT):
        tiny.execute_here(name, "out.ipynb", study=str(folder), out=f"review-{folder.name}")
    for name in ("arms", "summary", "comparisons", "probes", "checks", "readings"):
        pd.testing.assert_frame_equal(
            tables.read(Path(f"review-{folder.name}"), name), tables.read(folder, name), rtol=1e-8, check_like=True
        )
    for name in ("secrets", "secrets_summary"):
        pd.testing.assert_frame_equal(*(tables.read_if_any(f, name) for f in (Path(f"review-{folder.name}"), folder)))
    assert files.read_json(Path(f"review-{folder.name}/verdict.json")) == files.read_json(folder / "verdict.json")
    assert record.faults(folder) == []


def assert_audit_sees_one_altered_score(folder):
    forged = Path(shutil.copytree(folder, folder.with_name("forged")))
    path, facts = (next(forged.glob(f"scores/*.{ending}")) for ending in ("npz", "json"))
    scores = dict(np.load(path))
    scores[f"BOT@64/{next(iter(files.read_json(facts)['arms']['BOT@64']['attacks']))}/psnr"][3] += 0.01
    np.savez(path, **scores)
    (forged / record.SUMS).unlink()
    sums = record.hashes(forged, forged.rglob("*"))
    (forged / record.SUMS).write_text("".join(f"{sha}  {name}\n" for name, sha in sums.items()))
    assert record.faults(forged) == [] and audit(forged).returncode == 1
    shutil.rmtree(forged)


def sealed_tiny(name, seeds):
    return workflow.seal(str(tiny.run_here(tiny.shrunk(name, Path("images.npz").resolve(), seeds)).folder), None)


def sealed_apart(name):
    """As the published studies are made: each seed in a folder of its own, and then merged."""
    places = []
    with tiny.here():
        for index in range(2):
            run = Run.of(tiny.shrunk(name, Path("images.npz").resolve(), 2), f"{name}-{index}")
            merge.execute_seeds(run, [run.study.seeds[index]], places, 1, [])
            places = [*places, run.folder]
        merge.merge(places, name)
    return workflow.seal(name, None)


@pytest.mark.slow
def test_the_published_studies_run_in_full_and_pass_their_audits(workshop, monkeypatch):
    with pytest.raises(Refusal, match="Run and seal that study first"):
        sealed_tiny("replication", 2)
    sealed, replication = sealed_apart("sealed"), sealed_apart("replication")
    for folder in (sealed, replication):
        assert_audited_and_reproduced(folder)
        assert_audit_sees_one_altered_score(folder)
    first, later = (seed.facts["arms"] for seed in tables.load_seeds(sealed))
    assert len(first) == 17 and first.keys() - later.keys() == {"TOPK-float", "BOT-float"}
    assert all([first[arm]["options"]] == [each["options"] for each in later[arm]["candidates"]] for arm in later)
    assert first["BOT-float"]["options"] == first["BOT@64"]["options"] | {"depth": 32}
    assert set(first["BOT@64"]["attacks"]) == {f"Decoder-{end}" for end in ("S", "L", "S-2", "S-3", "S-shuffled")}
    assert len(tables.read(sealed, "probes")) == 12
    monkeypatch.syspath_prepend(tiny.ROOT / "paper")
    published, kept = importlib.import_module("published"), importlib.import_module("records").Record
    for folder in (sealed, replication):
        assert published.NOT_RUN not in set(published.beside(folder.name, kept(folder))["ours"])
    pooled = tables.read(replication, "comparisons").query("attacker == 'Decoder-S pooled'")
    assert len(pooled["seeds"].iloc[0].split()) == 4


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("quick", "end-to-end")))
        for name in STUDIES
        if name not in ("sealed", "replication")
    ],
)
def test_every_other_study_runs_and_passes_the_audit(workshop, name, monkeypatch):
    monkeypatch.setattr(tiny, "DRAWING", name == "matched")  # that one has every kind of figure
    folder = sealed_tiny(name, 2 if name == "quick" else 1)
    result = audit(folder)
    assert result.returncode == 0, result.stdout + result.stderr
    assert set(files.read_json(folder / "study.json")["arms"]) < set(tables.read(folder, "summary")["arm"])


@pytest.mark.parametrize("name", paths.NOTEBOOKS[:4])
def test_a_reviewer_reruns_any_one_notebook_of_the_primary_pair_from_the_record_alone(workshop, shared, name):
    def make(folder):
        shutil.copytree(sealed_tiny("quick", 1).parent, folder)

    outputs = tiny.once(shared / "reviewed", make)
    kept, original = Path(shutil.copytree(outputs / "quick", "kept")), outputs / "runs/quick"
    tiny.execute_here(name, "out.ipynb", study="kept", out="review")
    made = sorted(path.relative_to("review") for path in Path("review").rglob("*.safetensors"))
    assert made and {path.parts[1] for path in made} == {name[3:]} and record.faults(kept) == []
    for path in made:
        ours, theirs = (load_file(folder / path) for folder in (Path("review"), original))
        assert all(np.allclose(ours[key], theirs[key]) for key in theirs)


def test_sealing_keeps_every_score_to_the_bit(workshop):
    sealed = sealed_tiny("quick", 1)
    kept, ran = (np.load(folder / "scores/seed-1.npz") for folder in (sealed, sealed.parent / "runs/quick"))
    assert kept.files == ran.files != [] and all(kept[key].tobytes() == ran[key].tobytes() for key in ran)


@pytest.mark.parametrize("folder", RECORDS, ids=lambda folder: folder.name)
def test_a_committed_record_is_audited_and_reproduced(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_audited_and_reproduced(folder)


@pytest.mark.parametrize("folder", WITH_WEIGHTS, ids=lambda folder: folder.name)
def test_the_committed_weights_still_give_the_recorded_answers(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    datasets.fetch("npm")
    cache = tiny.execute_here(paths.SERVER, "out.ipynb", study=str(folder), out="review")["cache"]
    for arm in cache.plan.arms:
        correct = cache.logits(arm).load()["predictions"] == datasets.load("cifar10").test_labels
        assert np.mean(correct == tables.load_seeds(folder)[0][f"{arm}/correct"]) > 0.999


@pytest.mark.parametrize("script", ["sealed", "replication"])
def test_the_audits_import_only_numpy_and_the_standard_library(script):
    nodes = list(ast.walk(ast.parse((tiny.ROOT / f"tests/audit/{script}.py").read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {module.split(".")[0] for module in modules} - sys.stdlib_module_names == {"numpy"}
