"""Codecs, attackers and scores take their sizes from the split model and the data, and users get stock layers."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tiny
from equalbits import attackers, codecs
from equalbits.analysis import tables
from equalbits.attackers.attack import Attack, Pairs
from equalbits.codecs import arms
from equalbits.datasets.splits import Split
from equalbits.models import SplitModel, accelerate, published
from equalbits.models.acceleration import Fused
from equalbits.study.settings import AttackSettings, TrainingSettings
from equalbits.train import device, train

SIZE = (20, 28)


class Patches(nn.Module):
    """A leading token, and one for each 4×4 patch."""

    def __init__(self):
        super().__init__()
        self.embed, self.leading = nn.Conv2d(3, 12, 4, 4), nn.Parameter(torch.randn(1, 1, 12))

    def forward(self, x):
        return torch.cat([self.leading.expand(len(x), -1, -1), self.embed(x).flatten(2).mT], 1)


def transformer():
    return SplitModel([Patches()], [nn.Flatten(), nn.Linear(36 * 12, 3)], SIZE)


def test_tokens_reach_the_tail_as_they_left_the_client():
    model, images = transformer(), torch.randint(256, (2, *SIZE, 3))
    assert (model.shape, model.classes) == ((12, 6, 7), 3)
    assert torch.equal(model(images), model.tail[1:](model.client[:-1](images)))
    assert torch.equal(model.client(images)[:, :, :5], model.client[1].embed(model.standardise(images)))


@pytest.mark.parametrize("make", [transformer, lambda: published.network(3, size=SIZE)], ids=["tokens", "odd map"])
def test_every_codec_and_attacker_takes_its_sizes_from_the_model(make):
    images, labels = tiny.images(3, 4)
    split, network = Split(images[:, :20, :28].copy(), labels), device.place(make()).requires_grad_(False)
    splits, setup = arms.Splits.of(network.client, split, split), codecs.Setup(network, 16)
    built = [
        arms.Arm(
            name, kind, {}, codecs.Setup(network, 400) if kind.sends_pictures else setup, TrainingSettings(epochs=1), 1
        )
        for name, kind in codecs.BUILT_IN.items()
    ]
    built.append(
        arms.Arm(
            "map", codecs.Bottleneck, {"channels": 1, "size": 3}, setup, TrainingSettings(epochs=1, adversary=1), 1
        )
    )
    batches = arms.loader(built, network, split, mirror=False)
    assert len(list(train([arm.job(splits, batches) for arm in built if arm.trains], 1))) == 10
    for arm in built:
        assert arm.fit(None, splits)["bits"] <= arm.codec.setup.cap and len(arm.codec.meanings()) == len(
            arm.codec.widths
        )
    named = {arm.name: arm for arm in built}
    trials = [(arm, name) for arm in ("map", "MATCH", "SPARSE") for name in ("Decoder-S", "Decoder-XS", "Ridge")]
    for arm, name in ((named[arm], name) for arm, name in [*trials, ("RAW", "MLP"), ("CASCADE", "Restorer")]):
        pairs = Pairs(arm.received(arm.transmit(splits.through(arm.front).dev.features)), device.resident(split.images))
        settings = AttackSettings(name=name, attacker={"model": name, "epochs": 1})
        attack = Attack(name, attackers.BUILT_IN[name], settings, pairs, pairs, pairs.images, 1)
        assert list(train([attack.job()], 1)) and attack.redraw(pairs.messages).shape == split.images.shape


def test_a_study_runs_at_a_size_that_is_not_square(workshop):
    Path("mine.yml").write_text(
        "seeds: 1\ndata: images.npz\nsize: [16, 24]\nnetwork: {epochs: 1}\ntraining: {epochs: 1}\n"
        "arms: [BOT@16, LAB]\nattackers: {MLP: {epochs: 1, queries: 1}}"
    )
    run = tiny.run_here("mine.yml")
    assert run.data(run.study.split).test.images.shape[1:] == (16, 24, 3)
    assert np.isfinite(tables.read(run.folder, "summary")[["psnr", "ssim"]]).all(axis=None)


def test_a_users_codec_gets_layers_that_trace_export_and_differentiate_twice():
    class Mine(codecs.Bottleneck):
        pass

    network = accelerate(published.network(10)).requires_grad_(False)
    mine, ours = (
        arms.Arm("a", k, {}, codecs.Setup(network, 16), TrainingSettings(), 1).codec.cpu()
        for k in (Mine, codecs.Bottleneck)
    )
    assert isinstance(ours.tail[0], Fused) and isinstance(network.tail, Fused)
    assert not any(isinstance(part, Fused) for part in [*mine.modules(), *mine.setup.network.modules()])
    x = torch.randn(16, *network.shape, requires_grad=True)
    (gradient,) = torch.autograd.grad(mine.tail(x).square().sum(), x, create_graph=True)
    assert torch.autograd.grad(gradient.square().sum(), x)[0].any()
    for copy in (torch.fx.symbolic_trace(mine.tail), torch.export.export(mine.tail, (x,)).module()):
        torch.testing.assert_close(copy(x), ours.tail(x), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
def test_a_study_runs_without_numba(workshop):
    script = (
        "import sys; sys.modules['numba'] = None; import tiny, pathlib\n"
        "pathlib.Path('a.yml').write_text('{seeds: 1, data: images.npz, network: {epochs: 1}, training: {epochs: 1}, "
        "arms: [BOT@16, LAB], attackers: {MLP: {epochs: 1}}}')\n"
        "with tiny.here(): sys.exit(__import__('equalbits.cli').cli.main(['run', 'a.yml', '--out', 'a']))"
    )
    subprocess.check_call(
        [sys.executable, "-c", f"import sys; sys.path.append({str(tiny.ROOT / 'tests')!r})\n{script}"]
    )
    assert Path("a/verdict.json").exists()
