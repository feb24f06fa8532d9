"""Pretrained models, by name and from a user's function."""

from pathlib import Path

import numpy as np
import pytest
import torch

import tiny
from equalbits import cli
from equalbits.analysis import tables
from equalbits.files import Refusal
from equalbits.models import layers, pretrained

RESNET, DINO = "timm/resnet18.a1_in1k", "timm/vit_small_patch14_dinov2.lvd142m"
MINE = """
from torch import nn

class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.inner, self.fc = nn.Conv2d(3, 8, 4, 4), nn.Conv2d(8, 8, 1), nn.Linear(8, 1000)

    def forward(self, x):
        x = self.stem(2 * x - 1)
        return self.fc((x + self.inner(x)).relu().mean((2, 3)))

def make():
    return Mine()
"""
STUDY = "seeds: 1\ndata: images.npz\nsize: [48, 64]\ntraining: {epochs: 1}\nattackers: {MLP: {epochs: 1}}\n"


@pytest.mark.parametrize(
    ("name", "cut", "size", "shape"),
    [
        (RESNET, "layer1", (64, 96), (64, 16, 24)),
        (RESNET, "layer3.0", (64, 64), (256, 4, 4)),
        (DINO, "blocks.2", (56, 84), (384, 5, 6)),
    ],
)
def test_the_two_halves_are_the_model_with_its_own_preprocessing(name, cut, size, shape):
    split, whole = pretrained.network(name, cut, 7, size), pretrained.load(name, size)
    images, settings = (
        torch.randint(256, (2, *size, 3), generator=torch.Generator().manual_seed(0)),
        whole.pretrained_cfg,
    )
    inputs = (images / 255 - torch.tensor(settings["mean"])) / torch.tensor(settings["std"])
    torch.testing.assert_close(split.embed(images), whole(inputs.permute(0, 3, 1, 2)), atol=1e-4, rtol=1e-4)
    assert (split.shape, split.classes) == (shape, 7)
    assert not {*map(id, split.client.parameters())} & {*map(id, split.tail.parameters())}
    assert [weight for weight in split.parameters() if weight.requires_grad] == list(split.tail[-1].parameters())


def test_a_wrong_layer_is_refused_with_each_cut_its_shape_its_bits_and_its_share():
    right = pretrained.network(RESNET, "layer2", 5, (64, 64))
    share = layers.macs(right.client, one := torch.zeros(1, 64, 64, 3)) / layers.macs(right.embed, one)
    for wrong in ("layer9", "layer1.0.conv1"):  # the second has a skip connection past it
        with pytest.raises(Refusal, match=rf"layer2 +128×8×8 +262,144 +{share:.0%}"):
            pretrained.network(RESNET, wrong, 5, (64, 64))


@pytest.mark.slow
def test_a_study_runs_on_a_pretrained_model_that_stays_frozen(workshop, monkeypatch):
    Path("mine.yml").write_text(f"{STUDY}network: {{model: {RESNET}, cut: layer2}}\narms: [BOT@256, LAB]")
    monkeypatch.setattr("equalbits.attackers.attack.MIN_STEPS", 1)
    run = tiny.run_here("mine.yml")
    assert tables.read(run.folder, "arms").query("role == 'attack'").attacker.tolist() == ["MLP", "Decoder-XS", "MLP"]
    saved = tiny.execute_here("03_server", "out.ipynb", study="mine.yml")["saved"]
    ours, theirs = saved.network().tail[0].state_dict(), pretrained.load(RESNET, (48, 64)).state_dict()
    assert all(torch.equal(value.cpu(), theirs[name.removeprefix("model.")]) for name, value in ours.items())
    assert np.diff(saved.cache.network().info["history"]["loss"][::29]) < 0


def test_a_users_model_runs_and_an_edit_to_it_retrains(workshop, capsys):
    Path("camera.py").write_text(MINE)
    Path("mine.yml").write_text(f"{STUDY}network: {{model: camera.py:make, cut: stem}}\narms: [TOPK@16, LAB]")
    Path("mine.yml").write_text(Path("mine.yml").read_text() + "\njudge: camera.py:make\nserver_size: 24")
    folder, judge = tiny.run_here("mine.yml").folder, pretrained.network("camera.py:make", None, 10, (24, 32))
    data = tiny.execute_here("03_server", "out.ipynb", study="mine.yml")["plan"].data
    mean, test = (
        judge.embed(torch.tensor(x)) for x in (data.aux.images.mean(0).round()[None].astype("u1"), data.test.images)
    )
    distance = tables.read(folder, "summary").set_index("arm").feature_distance["F0"]
    assert distance == pytest.approx(1 - torch.cosine_similarity(mean, test).mean().item(), rel=0.01)
    assert (folder / "code/camera.py").exists()
    for code, expected in (
        (MINE, "cached       seed 1  network"),
        (MINE.replace("relu", "tanh"), "would train  seed 1  network"),
    ):
        Path("camera.py").write_text(code)
        assert cli.main(["run", "mine.yml", "--dry-run"]) == 0 and expected in capsys.readouterr().out
