"""The arms that send no features, through a whole run."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tiny
from equalbits import cli, memory, pictures, results
from equalbits.analysis import tables
from equalbits.attackers import scores
from equalbits.codecs import Sample, base

STUDY = """
seeds: 1
data: images.npz
size: [32, 40]
min_dev_accuracy: 0
network: {epochs: 2}
training: {epochs: 1}
leakage: MLP
attackers: {MLP: {epochs: 1}, Restorer: {epochs: 1, arms: [PIXELS@300]}}
arms: [CASCADE@800, WEBP@800, JPEG@400, PIXELS@300, LOCAL]
"""


@pytest.mark.slow
def test_pictures_are_counted_by_their_mean_bits_and_leak_at_least_what_they_show(workshop):
    Path("mine.yml").write_text(STUDY)
    run = tiny.run_here("mine.yml")
    found, saved = results(run.folder), tiny.execute_here("03_server", "out.ipynb", study="mine.yml")["saved"]
    summary, test = found.summary.set_index("arm"), saved.plan.data.test.images
    assert found.checks.set_index("check").result[["V3", "V4"]].eq("passed").all()
    assert (summary.client_ms.dropna() > 0).sum() == 5
    for name in ("WEBP@800", "JPEG@400", "PIXELS@300"):
        form = pictures.FORMATS[name.split("@")[0]](
            (32, 40), int(name.split("@")[1]), saved.arm(name).codec.format.side
        )
        sent = [form.write(image) for image in test]
        assert summary.mean_bits[name] == pytest.approx(np.mean([sum(form.widths[: len(each)]) for each in sent]))
        opened = scores.psnr(np.stack([form.read(each) for each in sent]), test).mean()
        assert summary.psnr[name] >= opened - 0.05 > summary.psnr["FY"] + 1
    assert summary.mean_bits["WEBP@800"] < summary.bits["WEBP@800"] == 800
    whole = saved.network()(torch.from_numpy(test)).argmax(1)
    assert saved.messages("LOCAL", "test")[:][:, 0].tolist() == whole.tolist()
    assert summary.client_macs["LOCAL"] > summary.client_macs["CASCADE@800"] > summary.client_macs["WEBP@800"] == 0
    sizes, overheard = saved.messages("WEBP@800", "test").sizes, saved.received("WEBP@800", "test")
    assert overheard[:, -1, 0, 0].tolist() == (255 * sizes // 800).tolist()


@pytest.mark.parametrize(("wanted", "pictured"), [(None, 20), (0.9, 10), (0.5, 0)])
def test_a_cascade_sends_the_fewest_pictures_that_reach_its_accuracy_on_dev(wanted, pictured, monkeypatch):
    """The head is wrong on the 20 images of 100 that it is least sure of, and the server is always right."""
    from equalbits.codecs import Cascade, Setup
    from equalbits.datasets.splits import Split
    from equalbits.models import published

    labels, images = np.arange(100) % 4, np.arange(100, dtype=np.uint8).repeat(3072).reshape(100, 32, 32, 3)
    codec = Cascade(Setup(published.network(4), 30), long="PIXELS", accuracy=wanted or 1.0)
    codec._guess = lambda x: ((x[:, 0, 0, 0].long() + (x[:, 0, 0, 0] < 20)) % 4, x[:, 0, 0, 0].float())
    codec.long.fit, codec.long.encode = lambda *_: None, lambda x: x[:, 0, 0].long()
    codec.long.decode = lambda fields: fields.byte()[:, :, None, None].expand(-1, -1, 32, 32)
    codec.long.serve = lambda x: 9.0 * torch.eye(4)[x[:, 0, 0, 0].long() % 4]
    sample = Sample(torch.nn.Identity(), Split(images, labels))
    codec.fit(sample, sample)
    fields = codec.encode(sample.features)
    assert (fields[:, 1] >= 0).tolist() == [True] * pictured + [False] * (100 - pictured)
    assert (codec.serve(codec.decode(fields)).argmax(1).numpy() == labels).sum() == 80 + pictured


def test_an_arm_is_beaten_only_by_one_that_is_worse_in_nothing():
    rows = [
        ["best", 0.9, 20, 900, 5.0],
        ["longer", 0.9, 20, 901, 4.5],  # a tenth faster is noise
        ["faster", 0.8, 21, 999, 1.0],
        ["short", 0.5, 20, 3, 9.0],
        ["floor", np.nan, 10, 0, np.nan],
    ]
    summary = pd.DataFrame(rows, columns=["arm", "accuracy", "psnr", "mean_bits", "client_ms"]).assign(bits=999)
    assert tables.beaten_by(summary).to_dict() == {0: "", 1: "best", 2: "", 3: ""}


def test_features_too_large_to_hold_give_the_same_result(monkeypatch):
    from equalbits.datasets.splits import Split

    def sample():
        return Sample(lambda images: images.float().permute(0, 3, 1, 2), Split(*tiny.images(each=30)))

    held, streamed = sample(), sample()
    expected = held.apply(lambda features: features.mean((2, 3)))
    monkeypatch.setattr(base, "KEPT", 1000)
    assert torch.equal(streamed.apply(lambda features: features.mean((2, 3))), expected)
    assert "features" in vars(held) and "features" not in vars(streamed)


@pytest.mark.parametrize(
    ("lines", "room", "words"),
    [
        ("size: 1024\narms: [LAB, LOCAL]", 5e8, "120 images of 1024×1024 pixels would take about 2.3 GB"),
        ("arms: [BOT@64, LOCAL]", 5e6, "Training BOT@64 would take"),
        (
            "arms: [RAW@4096, LOCAL]\ntraining: {epochs: 0}\nattackers: {MLP: {queries: 64}}",
            5e6,
            "Use fewer images or queries",
        ),
        ("arms: [LAB, WEBP@100]", 1e9, "its cap must be at least 320 bits"),
        ("arms: {LAB: {server: timm/resnet18}, LOCAL: {}}", 1e9, "only an arm that sends pictures has a server"),
    ],
)
def test_a_study_that_cannot_fit_is_refused_before_training(lines, room, words, workshop, monkeypatch, capsys):
    monkeypatch.setattr(memory, "limit", lambda: memory.PROGRAM + room)
    Path("mine.yml").write_text(f"seeds: 1\ndata: images.npz\n{lines}")
    assert cli.main(["run", "mine.yml"]) == 1 and words in capsys.readouterr().err
    assert not list(workshop.rglob("seed-*"))
