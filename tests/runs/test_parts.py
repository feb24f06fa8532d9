"""Seeds that run apart, and their merging."""

import shutil
from pathlib import Path

import pytest

import tiny
from equalbits import cli, files
from equalbits.analysis import tables
from equalbits.runs import record, steps

pytestmark = pytest.mark.slow

STUDY = """
seeds: [5, 0]
data: images.npz
preregistration: plan.md
network: {epochs: 1}
training: {epochs: 1}
min_dev_accuracy: 0
arms:
  TOPK@16: {candidates: [{top: 1}, {top: 3}, {depth: 1}]}
  SIGNS@8: {codec: signs.py:Signs}
  LAB:
attackers: {MLP: {epochs: 1}}
probes: [LAB]
publish: all
"""
TABLES = [
    "arms.csv",
    "readings.csv",
    "verdict.json",
    *(f"tables/{n}.csv" for n in ("summary", "comparisons", "probes")),
]


def equalbits(words):
    with tiny.here():
        return cli.main(words.split())


@pytest.fixture
def apart(workshop, shared):
    """An unbroken run, and each seed's part from a run of its own."""

    def make(folder):
        Path("mine.yml").write_text(STUDY)
        Path("plan.md").write_text("A plan.")
        Path("signs.py").write_text(tiny.examples("python")[0])
        assert equalbits("run mine.yml --out whole") == equalbits("run mine.yml --seeds 5 --out a") == 0
        assert equalbits("run mine.yml --seeds 0 --from a/parts/seed-5 --out b") == 0
        shutil.copytree(workshop, folder)

    shutil.copytree(tiny.once(shared / "apart", make), workshop, dirs_exist_ok=True)


def reseal(folder):
    (folder / record.SUMS).unlink()
    sums = record.hashes(folder, folder.rglob("*"))
    (folder / record.SUMS).write_text("".join(f"{sha}  {name}\n" for name, sha in sums.items()))


def test_merged_parts_give_the_tables_of_an_unbroken_run_with_nothing_else_at_hand(apart):
    for name in ("images.npz", "signs.py", "plan.md", "mine.yml"):
        Path(name).unlink()
    assert not Path("b/seed-5").exists() and not Path("a/seed-0").exists()
    assert cli.main(["merge", "b", "a/parts/seed-5", "a/parts", "--out", "joined"]) == 0
    assert all(tiny.untimed(f"joined/{name}") == tiny.untimed(f"whole/{name}") for name in TABLES)
    assert equalbits("seal joined --to kept") == equalbits("seal whole --to unbroken") == 0
    kept, unbroken = (set(record.hashes(Path(name), Path(name).rglob("*"))) for name in ("kept", "unbroken"))
    assert kept == unbroken | {"seed-5/05_stats.ipynb", "seed-0/05_stats.ipynb"}
    manifest = files.read_json(Path("kept/manifest.json"))
    times = [files.read_json(path)["wall_seconds"] for path in Path().glob("[ab]/parts/*/manifest.json")]
    assert [made["wall_seconds"] for made in manifest["seeds"].values()] in (times, times[::-1])
    assert manifest["wall_seconds"] >= sum(times) > 0
    for seed in tables.load_seeds(Path("kept")):
        assert manifest["seeds"][str(seed.facts["seed"])]["device"] == seed.facts["device"]
        assert seed.facts["device"].endswith(("float32", "bf16"))


def test_later_seeds_need_the_first_seeds_choices(apart, capsys):
    assert equalbits("run mine.yml --seeds 0 --out c") == 1
    assert "Seed 5 chooses the formats" in capsys.readouterr().err
    first, later = (files.read_json(next(Path(name).glob("scores/*.json")))["arms"]["TOPK@16"] for name in "ab")
    assert [trial["options"] for trial in later["candidates"]] == [first["options"]] != [{"top": 1}]
    assert equalbits("run mine.yml --seeds 0 5 --out a") == equalbits("merge a b --out joined") == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("mine.yml", "accuracy: 0", "accuracy: 0.01", "other settings"),
        ("signs.py", "class Signs", "MORE = 1\nclass Signs", "other code"),
        ("plan.md", "A plan", "No plan", "other preregistration"),
        ("images.npz", "", "", "other data"),
    ],
)
def test_a_part_of_another_study_is_refused_by_name(apart, capsys, file, old, new, cause):
    Path(file).write_text(Path(file).read_text().replace(old, new)) if old else tiny.save_images(file, seed=1)
    assert equalbits("run mine.yml --seeds 0 --from a --out c") == 1
    assert f"a/parts/seed-5 was made with {cause}" in capsys.readouterr().err
    assert equalbits("run mine.yml --seeds 5 --out c") == 0 and equalbits("merge b c --out joined") == 1
    assert f"c/parts/seed-5 was made with {cause}" in capsys.readouterr().err and not Path("joined").exists()


def test_missing_seeds_altered_files_and_rival_results_are_refused(apart, capsys):
    def refusal(words):
        assert equalbits(words) == 1
        return capsys.readouterr().err

    assert "seeds missing: 0." in refusal("merge a --out joined")
    assert "7 is not a seed" in refusal("run mine.yml --seeds 7")
    assert "holds no part" in refusal("merge whole --out joined")
    assert "holds another run" in refusal("merge a b --out whole")
    rival = Path(shutil.copytree("b/parts/seed-0", "rival"))
    seed = tables.load_seeds(Path("whole"))[1]
    seed.scores["LAB/nll"][0] += 1
    seed.save(rival)
    assert "changed: scores/seed-0.npz" in refusal("merge a rival --out joined")
    reseal(rival)
    assert "b/parts/seed-0 and rival hold different results for seed 0" in refusal("merge a b rival --out joined")
    seed.facts["arms"]["TOPK@16"]["options"] = {"top": 2}
    seed.save(rival)
    reseal(rival)
    assert "rival did not take its format of TOPK@16" in refusal("merge a rival --out joined")
    assert equalbits("merge a b --out joined") == 0
    assert "merged from parts" in refusal("run mine.yml --out joined") and equalbits("seal joined") == 0


def test_an_interrupted_seed_leaves_a_part_that_another_machine_finishes(apart, monkeypatch, capsys):
    def stamp(folder, step, digest, stamp=steps.stamp):
        if step.endswith("attackers"):
            raise KeyboardInterrupt
        stamp(folder, step, digest)

    with monkeypatch.context() as patch:
        patch.setattr(steps, "stamp", stamp)
        assert equalbits("run mine.yml --seeds 5 --out c") == 130
    assert equalbits("merge c b --out joined") == 1 and "5 (unfinished)" in capsys.readouterr().err
    assert equalbits("run mine.yml --seeds 5 --from c/parts --out d") == 0
    carried = [path.relative_to("c/parts/seed-5") for path in Path("c/parts/seed-5").rglob("*.safetensors")]
    assert {path.parts[1] for path in carried} == {"client", "attackers"}
    assert all(Path("d", path).read_bytes() == Path("c", path).read_bytes() for path in carried)  # with their seconds
    assert equalbits("merge d b --out joined") == 0
    assert tiny.untimed("joined/arms.csv") == tiny.untimed("whole/arms.csv")


def test_seeds_do_not_wait_for_the_record_that_their_study_pools_with(apart, capsys):
    Path("later.yml").write_text(STUDY.replace("[5, 0]", "[8]") + "pool: {record: mine, attacker: MLP}\n")
    assert equalbits("run later.yml --seeds 8 --out c") == 0 and equalbits("merge c --out joined") == 1
    assert "Run and seal that study first" in capsys.readouterr().err
    assert equalbits("seal whole") == equalbits("merge c --out joined") == 0
    pooled = tables.read(Path("joined"), "comparisons").query("attacker == 'MLP pooled'")
    assert len(pooled["seeds"].iloc[0].split()) == 3
