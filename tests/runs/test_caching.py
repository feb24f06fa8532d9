"""What trains again, and what never does. These runs execute the notebooks' cells in the test's own process."""

import copy
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tiny
from equalbits import cli, files, paths
from equalbits.analysis import tables
from equalbits.attackers.scores import psnr
from equalbits.files import Refusal
from equalbits.models.split import fingerprint
from equalbits.runs import run, sources
from equalbits.runs.cache import Cache
from equalbits.runs.costs import trainings
from equalbits.runs.saved import Saved
from equalbits.study import study_file

STUDY = """\
seeds: 1
data: images.npz
network: {epochs: 1}
training: {epochs: 1}
min_dev_accuracy: 0
attackers: {MLP: {epochs: 1}}
arms:
  SIGNS@8: {codec: signs.py:Signs}
  LAB:
"""
SIGNS = {"SIGNS@8 epochs=1", "MLP on SIGNS@8", "MLP-shuffled on SIGNS@8"}


def execute():
    return tiny.run_here("mine.yml")


@pytest.fixture
def done(workshop, shared):
    """A finished run, copied to a new place with new file times."""

    def make(folder):
        Path("signs.py").write_text(tiny.examples("python")[0])
        Path("mine.yml").write_text(STUDY)
        execute()
        shutil.copytree(workshop, folder)

    shutil.copytree(tiny.once(shared / "done", make), workshop, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return workshop / "outputs/runs/mine"


def would_train(capsys):
    capsys.readouterr()
    assert cli.main(["run", "mine.yml", "--dry-run"]) == 0
    return set(re.findall(r"would train +seed 1 +(.*)", capsys.readouterr().out))


def units(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.safetensors")}


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_an_added_arm_trains_alone_and_leaves_the_other_numbers_as_they_were(done, capsys):
    before, numbers = units(done), tables.read(done, "summary")
    assert would_train(capsys) == set()
    Path("mine.yml").write_text(STUDY + "  BOT@16:\n  TOPK@16:\n")
    assert would_train(capsys) == {"BOT@16 epochs=1", "MLP on BOT@16", "MLP on TOPK@16"}
    execute()
    assert before.items() < units(done).items()
    assert len(numbers.merge(tables.read(done, "summary"))) == len(numbers)


def test_editing_a_codec_retrains_what_depends_on_it_and_editing_a_comment_nothing(done, capsys):
    edit("signs.py", "# the server: logits", "# reworded")
    assert would_train(capsys) == set()
    edit("signs.py", "nn.ReLU()", "nn.GELU()")
    assert would_train(capsys) == SIGNS


def test_code_has_the_same_digest_in_every_python_and_each_value_counts():
    # Python 3.12.3, 3.12.15, 3.14 and 3.15 all give this, though they parse or print these lines differently.
    assert files.code_digest("""import os\nprint(f"{os.environ['A']:>{2}}")""").startswith("af581b86867f")
    values = ["0", "0.0", "False", "None", "''", "b''", "'0'", "[]", "()", "f'{a}'", "f'{a!r}'", "f'{a:0}'", "f'{a} '"]
    assert len({files.code_digest(f"x = {value}") for value in values}) == len(values)


def test_editing_a_file_that_a_codec_imports_retrains_it(done, capsys):
    Path("beside.py").write_text("GAIN = 1\n")
    edit("signs.py", "from torch import nn", "import beside\nfrom torch import nn")
    execute()
    Path("beside.py").write_text("GAIN = 2\n")
    assert would_train(capsys) == SIGNS


def keys():
    cache = Cache(run.Run.of_file("mine.yml"), guess=True)
    attack = cache.plan.attacks("LAB")[0]
    found = {"logits": cache.logits("LAB"), "scores": cache.scores(attack), attack.title: cache.attacker(attack)}
    return {name: unit.key for name, unit in ({unit.name: unit for unit, _ in trainings(cache)} | found).items()}


def unused(module):
    return any(f"{module}/".startswith(f"{name}/") for name in sources.UNUSED.split())


def test_editing_any_module_retrains_unless_no_training_runs_it(done, monkeypatch):
    before, library = keys(), sources.library()
    for name in library:
        monkeypatch.setattr(sources, "library", lambda name=name: library | {name: "edited"})
        after = keys()
        assert (after["scores"] == before["scores"]) == unused(name), name
        assert (after["network"] == before["network"]) == (unused(name) or name in sources.SCORING.split()), name
    monkeypatch.setattr(sources, "library", lambda: {name: "" for name in library if name != "cli"})
    with pytest.raises(Refusal, match="has no module cli"):
        keys()


def test_a_new_score_retrains_nothing(done, capsys):
    weights = {path: time for path, time in units(done).items() if path.parent.name == "weights.d"}
    Path("mine.yml").write_text(STUDY + "rank: true\n")
    assert would_train(capsys) == set() and len(weights) == 6
    execute()
    assert weights.items() < units(done).items() and tables.read(done, "summary")["median_rank"].notna().all()


def test_a_module_that_no_key_covers_has_no_part_in_training_or_serving(done):
    shutil.rmtree(done)
    ran, cells = set(), {name: sources.cells(name) for name in paths.NOTEBOOKS[:4]}
    for notebook in cells.values():
        space, method = {}, [c for c in notebook if c["cell_type"] == "code" and c["metadata"].get("tags") != ["show"]]
        for cell in method[:2]:  # the parameters, and opening the run
            exec("".join(cell["source"]), space)
            space["study"] = "mine.yml"
        sys.setprofile(lambda frame, *_: ran.add(frame.f_code.co_filename))
        try:
            exec("\n".join("".join(cell["source"]) for cell in method[2:]), space)
        finally:
            sys.setprofile(None)
    modules = {file.removeprefix(f"{paths.PACKAGE}/")[:-3] for file in ran if file.startswith(str(paths.PACKAGE))}
    assert {"runs/plan", "train/loop", "wire"} <= modules and set(filter(unused, modules)) == {"progress"}


@pytest.mark.parametrize(
    ("notebook", "unit"),
    list(zip(paths.NOTEBOOKS, ["network", "SIGNS@8 epochs=1", "logits", "MLP on LAB"], strict=False)),
)
def test_editing_any_cell_retrains_unless_it_only_shows(done, monkeypatch, notebook, unit):
    before, cells = keys()[unit], {name: sources.cells(name) for name in paths.NOTEBOOKS}
    for index, cell in ((n, cell) for n, cell in enumerate(cells[notebook]) if cell["cell_type"] == "code"):
        edited = copy.deepcopy(cells)
        edited[notebook][index]["source"] += ["\npass"]
        monkeypatch.setattr(sources, "cells", edited.get)
        assert (keys()[unit] == before) == bool({"show", "score", "parameters"} & set(cell["metadata"].get("tags", [])))


def test_a_missing_tag_is_refused():
    with pytest.raises(Refusal, match="has the tag `per-seed`"):
        sources.per_seed(sources.cells(paths.VERDICT))


def test_a_unit_made_by_an_edited_copy_of_a_notebook_does_not_pass_for_the_notebooks(done, capsys, monkeypatch):
    shutil.rmtree(done / "seed-1/client")
    monkeypatch.setattr("equalbits.runs.notebook._executed", lambda: ["epochs = 0"])
    tiny.execute_here(paths.CLIENT, "out.ipynb", study="mine.yml")
    assert (done / "seed-1/client/network.safetensors").exists() and "network" in would_train(capsys)


def test_a_shuffled_control_is_scored_on_the_true_dev_pairs(done):
    saved = Saved(cache := Cache(run.Run.of_file("mine.yml")))
    control = next(attack for attack in cache.plan.attacks("LAB") if attack.role == "shuffled")
    drawn = saved.attack(control, trained=True).redraw(saved.received("LAB", "dev"))
    assert np.array_equal(cache.scores(control).load()["dev_psnr"], psnr(drawn, cache.plan.data.dev.images))


def test_other_test_labels_make_other_probes(done):
    pictures, labels = tiny.images()
    found = []
    for test_labels in (labels[::12], labels[::-12]):
        np.savez(
            "images.npz", images=pictures, labels=labels, test_images=tiny.images(10, 1, 5)[0], test_labels=test_labels
        )
        found.append(Cache(run.Run.of_file("mine.yml")).probe(None, "brightness").key)
    assert None not in found and found[0] != found[1]


def test_a_fitted_arm_stands_behind_the_trained_client(done):
    cache = Cache(run.Run.of_file("mine.yml"))
    assert fingerprint(Saved(cache).arm("LAB").client) == cache.network().info["client"]


def test_other_images_retrain_everything(done, capsys):
    tiny.save_images("images.npz", seed=1)
    assert would_train(capsys) > SIGNS | {"network"}


def test_truncated_and_altered_files_are_made_again_with_the_same_numbers(done, capsys):
    numbers = (done / "arms.csv").read_text()
    cut, flipped = done / "seed-1/attackers/LAB/MLP.safetensors", done / "seed-1/codecs/SIGNS@8/test.safetensors"
    for path in (cut, *done.glob("seed-1/attackers/weights.d/MLP_on_LAB*")):
        path.write_bytes(path.read_bytes()[:-1])
    whole = flipped.read_bytes()
    flipped.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    label = done / "seed-1/server/LAB.safetensors"
    label.write_bytes(label.read_bytes().replace(b'\\"distinct\\": ', b'\\"distinct\\":9'))
    (done / "arms.csv").write_text("forged")
    assert "MLP on LAB" in would_train(capsys)
    execute()
    assert (done / "arms.csv").read_text() == numbers


def test_a_frozen_study_refuses_any_change_after_it_began(done):
    Path("plan.md").write_text("We expect nothing.")
    Path("mine.yml").write_text(STUDY + "preregistration: plan.md\n")
    with pytest.raises(Refusal, match="results from before the freeze"):
        execute()
    shutil.rmtree(done)
    frozen = run.Run.of(study_file.load(Path("mine.yml")))
    frozen.begin()
    assert files.read_json(done / "freeze.json")["plan"] == files.sha256(Path("plan.md"))
    changes = {"plan": ("plan.md", "nothing", "S"), "parameters": ("mine.yml", "seeds: 1", "seeds: 2")}
    for part, (path, old, new) in (changes | {"code": ("signs.py", "ReLU", "GELU")}).items():
        edit(path, old, new)
        with pytest.raises(Refusal, match=f"frozen, and its {part} changed"):
            execute()
        edit(path, new, old)


@pytest.mark.parametrize("stage", [None, *paths.NOTEBOOKS[:4], paths.VERDICT])
def test_test_labels_are_out_of_reach_outside_stats(done, stage):
    opened = run.Run(study_file.load(Path("mine.yml")), done, stage)
    assert Cache(opened).plan.data.test.labels is None
    with pytest.raises(Refusal, match="Only 05_stats"):
        opened.test_labels()


@pytest.mark.parametrize("stage", paths.NOTEBOOKS[1:])
def test_a_notebook_without_its_inputs_names_the_command_that_makes_them(done, stage):
    with pytest.raises(Refusal, match="Make it with `equalbits run"):
        tiny.execute_here(stage, "out.ipynb", study="mine.yml", out="empty")


def test_a_run_never_writes_into_a_folder_of_other_files(done, capsys):
    assert cli.main(["run", "mine.yml", "--out", "."]) == 1
    assert "holds other files" in capsys.readouterr().err and not Path("study.json").exists()


def failed_checks(folder):
    tiny.execute_here(paths.STATS, "out.ipynb", study="mine.yml")
    tiny.execute_here(paths.VERDICT, "out.ipynb", study="mine.yml")
    checks, verdict = tables.read(folder, "checks"), files.read_json(folder / "verdict.json")
    failed = checks["check"][checks["result"] != "passed"].tolist()
    assert (verdict["valid"], verdict["outcome"] == "void") == (not failed, bool(failed))
    return failed


def plant_blind_decoder(patch):
    patch.setattr(
        "equalbits.attackers.attack.Attack.redraw", lambda self, messages: 0 * tiny.images()[0][: len(messages)]
    )


def plant_leaking_control(patch):
    from equalbits.attackers.attack import Attack

    redraw, dev = Attack.redraw, Cache(run.Run.of_file("mine.yml")).plan.data.dev.images
    patch.setattr(Attack, "redraw", lambda s, m: dev if "shuffled" in s.name and len(m) == len(dev) else redraw(s, m))


def plant_unfrozen_client(patch):
    from equalbits.codecs import arms

    loader = arms.loader
    patch.setattr(arms, "loader", lambda some, network, *rest: loader(some, network.train(), *rest))
    patch.setattr(arms.Arm, "_check_alone", lambda *_: None)


def plant_lossy_wire(patch):
    from equalbits import wire

    pack = wire.pack
    patch.setattr(wire, "pack", lambda fields, widths: pack(fields, widths) & 0x77)


def plant_unfinished_unit(patch):
    from equalbits.train import loop

    end = loop._Trainer.end_epoch
    patch.setattr(
        loop._Trainer, "end_epoch", lambda self, epoch: [end(self, epoch), self.job.history["loss"].clear()][0]
    )


def plant_weak_network(patch):
    edit("mine.yml", "min_dev_accuracy: 0", "min_dev_accuracy: 1")


@pytest.mark.parametrize(
    ("plant", "stage", "expected"),
    [
        (lambda patch: None, 4, []),
        (plant_blind_decoder, 3, ["V1"]),
        (plant_leaking_control, 3, ["V2"]),
        (plant_unfrozen_client, 1, ["V3"]),
        (plant_lossy_wire, 1, ["V4"]),
        (plant_unfinished_unit, 3, ["V5"]),
        (plant_weak_network, 4, ["V6"]),
    ],
)
def test_each_check_fails_on_its_own_fault_and_voids_the_verdict(done, monkeypatch, plant, stage, expected):
    plant(monkeypatch)
    for name in paths.NOTEBOOKS[stage:4]:
        shutil.rmtree(done / "seed-1" / name[3:])
        tiny.execute_here(name, "out.ipynb", study="mine.yml")
    assert failed_checks(done) == expected


def test_another_file_of_the_same_name_cannot_take_or_seal_a_run(done, capsys):
    Path("other").mkdir()
    Path("other/mine.yml").write_text("seeds: 1\ndata: ../images.npz\narms: [TOPK@16, LAB]")
    assert cli.main(["run", "other/mine.yml"]) == cli.main(["seal", "other/mine.yml"]) == 1
    assert capsys.readouterr().err.count("holds the run of mine.yml") == 2
    assert would_train(capsys) == set()


def test_an_attacker_without_weights_runs_and_its_file_leaves_the_record_with_it(done, capsys):
    Path("dark.py").write_text(
        "import torch\nfrom equalbits.attackers import Attacker\n"
        "class Dark(Attacker):\n    def forward(self, m):\n        return m.new_zeros(len(m), 3, 32, 32)\n"
    )
    Path("mine.yml").write_text(STUDY.replace("{MLP:", "{Dark: {model: dark.py:Dark}, MLP:"))
    execute()
    assert "Dark drew over 1 dB worse than the mean image" in capsys.readouterr().out
    Path("mine.yml").write_text(STUDY)
    execute()
    assert [path.name for path in (done / "code").iterdir()] == ["signs.py"]


def test_a_decode_that_hides_bits_from_the_attackers_is_refused(done):
    edit("signs.py", "fields * 2.0 - 1", "fields[:, :1].expand(-1, 8) * 2.0 - 1")
    with pytest.raises(Refusal, match=r"Arm SIGNS@8: .*hides bits"):
        execute()
