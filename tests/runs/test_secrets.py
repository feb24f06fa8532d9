"""Secrets, ceilings and attackers that hold the encoder, through a whole run."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tiny
from equalbits import cli, files, results
from equalbits.analysis import checks, tables, verdict
from equalbits.study import Study

OWN = """
import hashlib
import torch
from equalbits.attackers import Attacker
from equalbits.codecs import Codec


class Shade(Codec):
    "Whether the image's corner is light, and optionally a hash of it all."

    reads_images = True

    def __init__(self, setup):
        super().__init__(setup)
        self.widths = [1] * setup.bits

    def encode(self, images):
        if len(self.widths) == 1:
            return (images[:, :1, 0, 0] > 128).long()
        digests = [hashlib.shake_128(image.tobytes()).digest(100) for image in images.cpu().numpy()]
        return torch.tensor([list(digest) for digest in digests]) % 2

    def decode(self, fields):
        return fields.float()

    def serve(self, message):
        return torch.zeros(len(message), self.setup.classes, device=message.device)


class Search(Attacker):
    "It tries its own images, and draws the mean of those that give the message."

    white_box = True

    def prepare(self, messages, images):
        self.known = images.permute(0, 3, 1, 2) / 255
        self.theirs = self.encoder(self.known).flatten(1)

    def forward(self, messages):
        same = (torch.cdist(messages.flatten(1), self.theirs) < 1e-3) + 1e-6
        return (same / same.sum(1, keepdim=True) @ self.known.flatten(1)).view(-1, 3, *self.size)
"""
STUDY = """
seeds: [1, 2]
data: images.npz
secrets: [corner, noise]
min_dev_accuracy: 0
network: {epochs: 1}
training: {epochs: 1}
long_message_attacker: none
attackers: {Search: {model: own.py:Search, arms: [SHADE@1]}, Ridge: {}}
arms:
  SHADE@1: {codec: own.py:Shade}
  HASH@100: {codec: own.py:Shade}
  DOUBT@3: {training: {adversary: 1, against: corner}}
"""


@pytest.fixture
def study(workshop, monkeypatch):
    monkeypatch.setattr("equalbits.attackers.readers.STEPS", 10)
    images, labels = tiny.images(3, 200)
    corner = np.where(np.arange(600) % 9, np.where(images[:, 0, 0, 0] > 128, "light", "dark"), "")
    np.savez("images.npz", images=images, labels=labels, corner=corner, noise=np.random.default_rng(0).random(600))
    Path("own.py").write_text(OWN)
    Path("mine.yml").write_text(STUDY)


def test_a_study_reads_its_secrets_bounds_its_attackers_and_owns_up_to_a_failed_attack(study, capsys):
    folder = tiny.run_here("mine.yml").folder
    found, printed = results(folder), capsys.readouterr().out
    told = found.secrets_summary.set_index(["secret", "arm"])
    assert told.accuracy["corner", "SHADE@1"] == told.ceiling["corner", "SHADE@1"] == 1
    assert told.gain_low["corner", "SHADE@1"] > 0.2 and told["empty"]["corner", "SHADE@1"] > 5
    assert told.accuracy["noise"].max() < 0.4 and set(found.secrets.query("secret == 'noise'").kind) == {"number"}
    report = (folder / "report.html").read_text()
    assert "Leakage cannot be compared" in report and "attack failed</td>" in report
    assert printed.split()[0] == "secret" and report.index("“corner” 100% of the time from SHADE@1") < report.index(
        "<h1>"
    )

    rows = found.arms.query("seed == 1 and role == 'attack'").set_index(["arm", "attacker"])
    white, linear = rows.loc["SHADE@1", "Search"], rows.loc["SHADE@1", "Ridge"]
    assert white.psnr == pytest.approx(linear.psnr, abs=0.1) and white.pooled_psnr < white.ceiling
    assert found.checks.set_index("check").result[["V2", "V7"]].eq("passed").all()
    assert np.isnan(rows.ceiling["HASH@100", "Ridge"]) and tables.failed_attacks(found.summary) == ["HASH@100"]
    assert "On HASH@100, the attack failed" in printed and found.readings.outcome[0] == "U"
    settings = Study.stored(found.study)
    decided = verdict.decide(found.comparisons, found.checks.assign(result="passed"), settings, ["HASH@100"])
    assert decided["sentence"].startswith("The attack failed on HASH@100") and decided["leak_reading"] == "L?"
    assert checks.ceilings_hold(found.arms.assign(pooled_psnr=found.arms.ceiling + 0.02), found.secrets)[0] is False
    assert checks.ceilings_hold(found.arms, found.secrets.assign(accuracy=1))[0] is False

    assert cli.main(["seal", "mine"]) == 0
    with np.load("outputs/mine/scores/seed-1.npz") as scores:  # no row can be tied to an image
        assert (np.diff(scores["secrets/0/values"]) >= 0).all()
    assert "light" not in str(files.read_json(Path("outputs/mine/scores/seed-1.json")))
    subprocess.run([sys.executable, tiny.ROOT / "tests/audit/sealed.py", "outputs/mine"], check=True)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("seeds:", "group: Corner\nseeds:", "is also the `group`"),
        ("[corner, noise]", "{corner: , noise: category}", "The secret noise cannot be learned"),
        ("[corner, noise]", "[corner, height]", "needs an array height"),
        ("against: corner", "against: colour", "name one of `secrets`"),
    ],
)
def test_a_secret_that_cannot_be_read_is_refused_before_training(study, capsys, old, new, words):
    Path("mine.yml").write_text(STUDY.replace(old, new))
    assert cli.main(["run", "mine.yml"]) == 1 and words in capsys.readouterr().err
    assert not list(Path().rglob("seed-*"))
