"""Images that are lopsided, nearly alike, few or private give right numbers, and stay private."""

import base64
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tiny
from equalbits import cli, datasets, files
from equalbits.analysis import checks, tables
from equalbits.attackers import scores
from equalbits.datasets import copies
from equalbits.datasets.images import read_files
from equalbits.datasets.splits import Data
from equalbits.files import Refusal
from equalbits.models import published
from equalbits.runs.run import Run
from equalbits.study import study_file
from equalbits.train import device

STUDY = "seeds: 1\ndata: photos\nnetwork: {epochs: 1}\ntraining: {epochs: 1}\narms: [TOPK@8, LAB]\n"
QUICK = "attackers: {MLP: {epochs: 1}}\n"


def save_folder(images, labels, root="photos"):
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(root, str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"{root}/{label}/patient_{row}.png")


def test_images_lit_from_one_side_are_never_mirrored(workshop):
    images, labels = tiny.images(2, 60)
    save_folder((images * np.linspace(0.2, 1, 32)[:, None]).astype(np.uint8), labels)
    Path("mine.yml").write_text(STUDY + "probes: [LAB]\nattackers: {MLP: {queries: 2, epochs: 20}}\n")
    run = tiny.run_here("mine.yml")
    data, test_labels = run.data(run.study.split), datasets.load("photos").test_labels
    means = np.stack([data.aux.images[data.aux.labels == label].mean(0).round() for label in (0, 1)])
    plain = scores.psnr(means.astype(np.uint8)[test_labels], data.test.images).mean()
    psnr = tables.read(run.folder, "summary").set_index("arm").psnr
    assert psnr["FY"] == pytest.approx(plain) and psnr["LAB"] > plain - 0.3
    rows, noise = device.resident(np.zeros(162, int)), device.resident(np.arange(162))
    drawn = published.augmented("", data.task, run.study.mirrors).batch(rows, noise)
    assert len(drawn[0].unique(dim=0)) == 81
    named = {name: study_file.load(study_file.find(name)).mirrors for name in ("sealed", "quick", "fashion")}
    assert named == {"sealed": True, "quick": True, "fashion": False}


@pytest.mark.parametrize("given", [False, True])
def test_the_shots_of_a_scene_stay_on_one_side_of_every_split(workshop, given):
    scenes, labels = tiny.images(2, 30)
    shots = (scenes.repeat(5, 0) + np.random.default_rng(0).integers(0, 12, (300, 32, 32, 3))).astype(np.uint8)
    test = {"test_images": scenes[::10], "test_labels": labels[::10]} if given else {}
    np.savez("bursts.npz", images=shots, labels=labels.repeat(5), **test)
    data = Data(datasets.load("bursts.npz"), 1)
    parts = [split.images.reshape(-1, 1, 3072).astype(int) for split in (data.task, data.dev, data.aux, data.test)]
    seen = [set(np.abs(part - scenes.reshape(60, -1)).sum(2).argmin(1)) for part in parts]
    assert sum(map(len, seen)) == len(set.union(*seen)) == 60 and "in 60 groups" in " ".join(data.notes)
    assert given or len(np.unique(data.test.groups)) == 10


def test_a_long_burst_is_one_group():
    scenes = tiny.images(1, 100)[0]
    burst = (scenes[:1] + np.random.default_rng(0).integers(0, 12, (60, 32, 32, 3))).astype(np.uint8)
    assert copies.near_copies(np.concatenate([scenes, burst]), np.zeros(160))[0].tolist() == [*range(100), *[0] * 60]


def test_a_class_of_one_scene_is_still_split_and_the_report_says_so(workshop):
    scenes, labels = tiny.images(2, 1)
    shots = (scenes.repeat(30, 0) + np.random.default_rng(0).integers(0, 12, (60, 32, 32, 3))).astype(np.uint8)
    np.savez("alike.npz", images=shots, labels=labels.repeat(30))
    assert "60 images are so alike" in Data(datasets.load("alike.npz"), 1).notes[0]


def test_near_copies_are_found_among_more_images_than_one_block(monkeypatch):
    monkeypatch.setattr("equalbits.datasets.copies.BLOCK", 64)
    scenes = tiny.images(1, 200)[0]
    groups = copies.near_copies(np.concatenate([scenes, scenes + 3]), np.zeros(400))[0]
    assert groups.tolist() == [*range(200)] * 2


def test_chance_on_a_small_set_voids_only_under_the_published_protocol():
    noise = np.random.default_rng(0).normal(0, 1.5, (2000, 60))
    assert (
        np.mean(noise.mean(1) > 0.2) > 0.1 > 0.002 > np.mean([row.mean() > 0.2 + checks.chance(row) for row in noise])
    )
    study = study_file.load(study_file.find("quick"))
    for gain, protocol, passes in ((0.4, "default", True), (0.4, "published", False), (1.0, "default", False)):
        attack = {"role": "shuffled", "dev_psnr": gain, "chance": checks.chance(noise[0])}
        study.protocol, facts = protocol, [{"dev": {"F0": 0}, "arms": {"A": {"attacks": {"a": attack}}}}]
        assert checks.shuffled_pairs_teach_nothing(facts, study)[0] == passes


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK"])
def test_a_turned_tiff_is_the_picture_that_it_shows(workshop, mode):
    turn = Image.Exif()
    turn[0x0112] = 6
    wide = Image.fromarray(tiny.images()[0][0]).resize((48, 32)).convert(mode)
    wide.save("turned.tif", exif=turn), wide.rotate(-90, expand=True).save("upright.tif")
    pixels, notes = read_files([Path("turned.tif"), Path("upright.tif")], "ab")
    assert np.array_equal(*pixels) and "cut a tenth to a half of each" in " ".join(notes)


def test_avif_is_read(workshop):
    image = tiny.images()[0][0]
    Image.fromarray(image).save("a.avif", quality=100, subsampling="4:4:4")
    assert np.abs(read_files([Path("a.avif")], "a")[0][0] - image.astype(int)).max() < 5


def test_a_copy_that_is_not_there_is_refused_even_with_a_full_cache():
    datasets.fetch("npm")
    with pytest.raises(Refusal, match="does not exist"):
        datasets.fetch("nowhere")


def figures(folder):
    cells = (cell for path in folder.rglob("0*.ipynb") for cell in files.read_json(path)["cells"])
    return {output["metadata"].get("name"): output["data"] for cell in cells for output in cell.get("outputs", [])}


def test_a_path_among_a_codecs_options_is_cut_to_its_last_part(workshop):
    Path("a.py").write_text(
        "from equalbits.codecs import Label\nclass A(Label):\n  def __init__(self, s, t): super().__init__(s)"
    )
    arms = "arms: {A: {codec: a.py:A, options: {t: /srv/ward_é7/table.npy}}, LAB: }"
    Path("mine.yml").write_text(STUDY.replace("photos", "images.npz").replace("arms: [TOPK@8, LAB]", arms) + QUICK)
    tiny.run_here("mine.yml")
    assert cli.main(["seal", "mine.yml", "--to", "kept"]) == 0
    assert not [path for path in Path("kept").rglob("*.*") if b"/ward" in path.read_bytes()]
    assert tables.read(Path("kept"), "arms").format[0] == '{"t": "table.npy"}'


def test_near_copies_in_different_classes_and_brighter_ones_on_a_fixed_background_are_found():
    scenes = tiny.images(1, 40)[0] // 2
    assert copies.near_copies(scenes.repeat(2, 0), np.arange(80) % 2)[0].tolist() == (np.arange(80) // 2 * 2).tolist()
    fixed = scenes[:1].repeat(40, 0)
    fixed[:, 8:16, 8:16] = scenes[:, ::4, ::4]
    groups = copies.near_copies(np.concatenate([fixed, (fixed * 1.3).astype(np.uint8)]), np.zeros(80))[0]
    assert groups.tolist() == [*range(40)] * 2


def test_a_record_of_ones_own_images_holds_only_what_its_owner_allows(workshop, capsys, monkeypatch):
    monkeypatch.setattr(tiny, "DRAWING", True)
    save_folder(*tiny.images(2, 20))
    shutil.copy("photos/0/patient_0.png", "photos/0/patient_again.png")
    Path("photos/0/patient_17.pdf").touch()
    for publish, pictures, rest in (("", False, False), ("pictures", True, False), ("all", True, True)):
        Path("mine.yml").write_text(f"{STUDY}{QUICK}publish: {publish}")
        run, kept = tiny.run_here("mine.yml").folder, Path(f"kept-{publish}")
        assert "commonest class is right on 50.0%" in capsys.readouterr().out
        (run / "notes.txt").touch(), (run / "seed-1/mine.ipynb").touch()
        assert cli.main(["seal", "mine.yml", "--to", str(kept)]) == cli.main(["verify", str(kept)]) == 0
        assert not [*kept.rglob("notes.txt"), *kept.rglob("mine.ipynb")] and "tradeoff" in figures(kept)
        assert figures(run)["panel"]["image/png"] in (run / "report.html").read_text()
        contents = b"".join(path.read_bytes() for path in kept.rglob("*.*") if path.is_file())
        for name in ("panel", "message", "features", "floors"):
            assert base64.b64decode(png := figures(run)[name]["image/png"]) and (png.encode() in contents) == pictures
        assert ("fields" in figures(kept)) == ("answer" in figures(kept)) == pictures
        assert (b"patient" in contents) == bool(list(kept.rglob("*.safetensors"))) == rest
    assert Run.of_file("quick").study.publishes == "all"
