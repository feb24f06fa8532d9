"""The named sets that are files, from generated copies."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

import tiny
from equalbits import datasets
from equalbits.datasets import public
from equalbits.datasets.splits import Data
from equalbits.files import Refusal


def expect(monkeypatch, name, count):
    monkeypatch.setitem(public.SOURCES, name, dataclasses.replace(public.SOURCES[name], count=count))


def test_flowers_are_split_by_photographer_and_credited(workshop, monkeypatch):
    lines = []
    for row, (image, label) in enumerate(zip(*tiny.images(2, 60), strict=True)):
        file = Path("copy/flower_photos", ["daisy", "roses"][label], f"{row}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
        lines.append(f"{file.parent.name}/{row}.jpg CC-BY by A - B - https://example.org/photos/p{row % 30}/{row}/")
    Path("copy/flower_photos/LICENSE.txt").write_text("\n".join(lines))
    with pytest.raises(Refusal, match="it has 120 of the set's 3,670 files"):
        datasets.fetch("copy", "flowers")
    expect(monkeypatch, "flowers", 120)
    datasets.fetch(shutil.make_archive("set", "gztar", "copy"), "flowers")
    data = Data(whole := datasets.load("flowers"), 1)
    people = [{int(Path(file).stem) % 30 for file in whole.test_files}]
    people += [{int(name[1:]) for name in data.columns[split]["photographer"]} for split in ("task", "dev", "aux")]
    assert sum(map(len, people)) == len(set().union(*people)) == 30
    assert data.credit(1).startswith("Photos, from the left: A - B (https://example.org/photos/p")


def test_a_failed_download_says_how_to_give_a_copy_and_leaves_nothing(workshop, monkeypatch):
    def stalled(address, timeout):
        raise TimeoutError(f"timed out after {timeout}")

    monkeypatch.setattr("urllib.request.urlopen", stalled)
    with pytest.raises(Refusal, match=r"timed out after 60.*data flowers --from PATH"):
        datasets.load("flowers")
    assert [path.name for path in Path("cache").iterdir() if path.is_dir()] == []


def test_a_recording_becomes_a_spectrogram_with_its_speaker(workshop, monkeypatch):
    Path("copy").mkdir()
    for row in range(40):
        tone = np.sin(np.arange(2000 + 140 * row) * 2 * np.pi * (300 + 2700 * (row % 2)) / 8000)
        wavfile.write(f"copy/{row % 2}_voice{row % 4}_{row}.wav", 8000, (9000 * tone).astype(np.int16))
    expect(monkeypatch, "spoken-digits", 40)
    datasets.fetch("copy", "spoken-digits")
    data = datasets.load("spoken-digits", columns=["speaker"])
    assert data.columns["speaker"][-len(data.test_files) :] == [file.split("_")[1] for file in data.test_files]
    for image, file in zip(data.test_images[..., 0], data.test_files, strict=True):
        hertz, samples = 300 + 2700 * int(file[0]), 2000 + 140 * int(file[:-4].split("_")[2])
        assert abs(32 - image[:, 0].argmax() - 33 * np.log1p(hertz / 700) / np.log1p(4000 / 700)) < 1
        assert abs(image.any(0).sum() - samples / 256) <= 1
