"""A result comes from the user's code that its study names, however that code is laid out."""

import sys
from pathlib import Path

import pytest

import tiny
from equalbits.analysis import tables
from equalbits.files import Refusal
from equalbits.runs import preflight
from equalbits.runs.cache import Cache
from equalbits.runs.run import Run

SHORT = "seeds: 1\ndata: images.npz\nnetwork: {epochs: 1}\ntraining: {epochs: 1}\nattackers: {MLP: {epochs: 1}}\n"
COUNTED = """
from equalbits.codecs import Codec
{top}

class Counted(Codec):
    def __init__(self, setup):
        super().__init__(setup)
        {inner}
        self.widths = [1] * COUNT

    def encode(self, features):
        return features[:, : len(self.widths), 0, 0] > 0

    def decode(self, fields):
        return fields.float()

    def serve(self, message):
        return message[:, :1].expand(-1, 10)
"""
OTHERS = """
import io
import numpy as np
import torch
from PIL import Image
from equalbits.codecs import Codec, TopK

class Dropped(TopK):
    def __init__(self, setup, share):
        super().__init__(setup)
        self.share = share

    def forward(self, features):
        return super().forward(torch.nn.functional.dropout(features, self.share, self.training))

class Coins(Codec):
    widths = [1] * 32

    def encode(self, features):
        return torch.randint(2, (len(features), 32))

    def decode(self, fields):
        return fields.float()

    def serve(self, message):
        return message[:, :10]

class Red(Coins):
    widths = [8] * 100

    def encode(self, features):
        Image.new("RGB", (4, 4), "red").save(file := io.BytesIO(), "PNG")
        return torch.tensor(list(file.getvalue().ljust(100))).expand(len(features), -1)
"""


def write(**contents):
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def study(arms, more=""):
    write(**{"mine.yml": f"{SHORT}{more}arms: {{{arms}}}"})
    return Run.of_file("mine.yml")


@pytest.mark.parametrize(
    ("top", "inner", "helper"),
    [
        ("from settings import COUNT", "", "settings.py"),
        ("", "from settings import COUNT", "settings.py"),
        ("from .settings import COUNT", "", "settings.py"),
        ("from tools import COUNT", "", "tools/size.py"),
        ("", "from loose.size import COUNT", "loose/size.py"),
        ("import importlib; COUNT = importlib.import_module('settings').COUNT", "", "settings.py"),
        ("import sys; sys.path.insert(0, __file__[:-8] + 'far'); from size import COUNT", "", "far/size.py"),
    ],
)
def test_each_codec_has_its_own_helpers_and_an_edit_to_one_is_noticed(workshop, top, inner, helper):
    for folder, count in (("v1", 16), ("v2", 2)):
        codec, package = COUNTED.format(top=top, inner=inner), "from .size import COUNT"
        write(**{f"{folder}/codec.py": codec, f"{folder}/tools/__init__.py": package})
        write(**{f"{folder}/{helper}": f"COUNT = {count}", "plan.md": ""})
    run = study("A: {codec: v1/codec.py:Counted}, B: {codec: v2/codec.py:Counted}", "preregistration: plan.md\n")
    path, modules = sys.path[:], {"settings", "tools", "size", "loose"}
    assert [Cache(run, guess=True).plan.bits(arm) for arm in "AB"] == [16, 2]
    assert sys.path == path and not modules & sys.modules.keys()
    run.begin()
    assert all(
        (run.folder / f"code/{folder}/{name}").exists() for folder in ("v1", "v2") for name in (helper, "codec.py")
    )
    assert run.study.public()["arms"]["B"]["codec"] == "v2/codec.py:Counted"
    write(**{f"v2/{helper}": "COUNT = 3"})
    assert Cache(run, guess=True).plan.bits("B") == 3
    with pytest.raises(Refusal, match="its code changed"):
        run.check_freeze()


def test_a_helper_may_be_imported_while_encoding(workshop):
    codec = COUNTED.format(top="COUNT = 2", inner="").replace("return features[", "import late; return features[")
    write(**{"codec.py": codec, "late.py": ""})
    preflight.check(run := study("A: {codec: codec.py:Counted}, LAB: "))
    assert [path.name for path in run.own_code()[0].files] == ["codec.py", "late.py"]


def test_a_helper_that_a_standard_module_would_hide_is_refused(workshop):
    write(**{"codec.py": COUNTED.format(top="from statistics import *", inner=""), "statistics.py": "COUNT = 1"})
    with pytest.raises(Refusal, match=r"statistics\.py has the name of one of Python's own modules"):
        study("A: {codec: codec.py:Counted}, LAB: ").identity()


def test_a_helper_that_cannot_be_watched_is_refused(workshop):
    inner = "COUNT = __import__('settings').COUNT"
    write(**{"codec.py": COUNTED.format(top="", inner=inner), "settings.py": "COUNT = 1"})
    with pytest.raises(Refusal, match=r"Arm A: it loads settings\.py too late"):
        Cache(study("A: {codec: codec.py:Counted}, LAB: "), guess=True).plan.bits("A")


@pytest.mark.slow
def test_subclasses_train_apart_and_random_bits_link_nothing_and_files_are_opened(workshop):
    write(**{"mine.py": OTHERS})
    arms = [f"D{share}@16: {{codec: mine.py:Dropped, options: {{share: 0.{share}}}}}" for share in (0, 9)]
    arms += ["TOPK@16: ", "COINS: {codec: mine.py:Coins}", "RED: {codec: mine.py:Red}"]
    study(", ".join(arms), "long_message_attacker: none\n")
    folder = tiny.run_here("mine.yml").folder
    summary, rows = tables.read(folder, "summary").set_index("arm"), tables.read(folder, "arms")
    assert summary.nll["TOPK@16"] == summary.nll["D0@16"] != summary.nll["D9@16"]
    assert summary.linkage["COINS"] < 0.3 < summary.linkage["D0@16"]
    assert rows.query("attacker == 'Opener'").psnr.item() < summary.psnr["F0"] - 3  # it drew red, and not the mean


def test_the_examples_of_the_python_page_run(workshop):
    (reading, subclass), (settings,) = (tiny.examples(language, "python") for language in ("python", "yaml"))
    exec(reading.replace("outputs/", f"{tiny.ROOT}/outputs/"))
    write(**{"dropped.py": subclass, "mine.yml": settings.replace("seeds: [1, 2, 3]", SHORT)})
    notebook = tiny.run_here("mine.yml").folder / "seed-1/02_codecs.ipynb"
    assert "with 30% of the features dropped" in notebook.read_text() and Path("tradeoff.png").exists()
