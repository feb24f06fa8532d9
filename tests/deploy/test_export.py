"""From a study file with a pretrained model to exports. The exporter takes seconds a graph, so CI runs these apart."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import equalbits
import tiny
from equalbits import cli
from equalbits.files import Refusal

pytestmark = pytest.mark.slow
STUDY = """
seeds: 1
data: images.npz
size: [40, 56]
publish: all
min_dev_accuracy: 0
network: {model: timm/resnet18.a1_in1k, cut: layer2}
server_size: 42
training: {epochs: 1}
long_message_attacker: none
attackers: {MLP: {epochs: 1}, Restorer: {epochs: 1, arms: [JPEG@600]}}
arms:
  TOPK@32:
  CASCADE@900: {options: {accuracy: 1}}
  TOP3: {codec: TOPK, options: {top: 3, depth: 3}}
  FLOATS: {codec: TOPK, options: {depth: 32}}
  BOT@64:
  BOT-floats: {options: {channels: 4, size: 1, depth: 32}}
  RAW@256: {options: {channels: 8, depth: 2}}
  SPARSE@64:
  MATCH@20:
  POST@6:
  DOUBT:
  LAB:
  LOCAL:
  PIXELS@300:
  JPEG@600:
  WEBP@900: {server: timm/vit_small_patch14_dinov2.lvd142m}
  SIGNS@32: {codec: signs.py:Signs}
"""
ARMS = [line.split(":")[0].strip() for line in STUDY.partition("\narms:\n")[2].splitlines()]
SIDE = """
import sys
sys.modules["torch"] = None
import equalbits
from PIL import Image
export = equalbits.load(sys.argv[1])
if sys.argv[2:]:
    sys.stdout.buffer.write(export.encode(Image.open(sys.argv[2])))
else:
    print(export.serve(sys.stdin.buffer.read()).tolist())
"""


@pytest.fixture
def run(shared, monkeypatch):
    def make(folder):
        folder.mkdir(exist_ok=True)
        with contextlib.chdir(folder):
            tiny.save_images("images.npz", classes=5, each=40)
            Path("signs.py").write_text(tiny.examples("python")[0])
            Path("mine.yml").write_text(STUDY)
            tiny.run_here("mine.yml")

    monkeypatch.setenv("EQUALBITS_DATA", str(shared / "exports/cache"))
    monkeypatch.setattr("equalbits.paths.outputs", lambda: shared / "exports/outputs")
    return tiny.once(shared / "exports", make) / "outputs/runs/mine"


def exported(run, arm):
    def make(folder):
        assert cli.main(["export", str(run), arm, "--to", str(folder)]) == 0

    return tiny.once(run.parents[2] / f"export-{arm}", make)


@pytest.mark.parametrize("arm", ARMS)
def test_an_export_sends_the_runs_bytes_and_gives_its_probabilities(run, arm, tmp_path):
    export = equalbits.load(folder := exported(run, arm))
    saved = tiny.execute_here("03_server", tmp_path / "out.ipynb", study=str(run))["saved"]
    described, sent = json.loads((folder / "message.json").read_text()), saved.messages(arm, "test")
    (answers, temperature), same = saved.answers(arm), 0
    for image, row, logits in zip(saved.plan.data.test.images, sent[:], answers["logits"], strict=True):
        digits = "".join(f"{v:0{f['width']}b}" for v, f in zip(row, described["fields"], strict=True) if v >= 0)
        theirs = bytes(int(digits[n : n + 8].ljust(8, "0"), 2) for n in range(0, len(digits), 8))
        ours, expected = export.encode(Image.fromarray(image)), softmax(logits / temperature)
        np.testing.assert_allclose(export.serve(theirs), expected, atol=2e-3)
        same += ours == theirs or ("FLOAT" in arm.upper() and np.allclose(export.serve(ours), expected, atol=2e-3))
    assert same >= len(sent) - 1 and export.classes == list("01234")
    assert described["checked_on_dev"]["answers_differ"] <= 1
    assert not any(str(tiny.ROOT).encode() in path.read_bytes() for path in folder.iterdir())


@pytest.mark.parametrize("arm", ["TOPK@32", "CASCADE@900"])
def test_client_and_server_run_in_two_processes_without_pytorch(run, arm, tmp_path):
    for side, other in (("client", "server"), ("server", "client")):
        shutil.copytree(exported(run, arm), tmp_path / side, ignore=shutil.ignore_patterns(f"{other}.onnx"))
    Image.fromarray(tiny.images()[0][0]).resize((200, 90)).convert("P").save(photo := tmp_path / "photo.png")
    message = subprocess.check_output([sys.executable, "-c", SIDE, tmp_path / "client", photo])
    answer = subprocess.check_output([sys.executable, "-c", SIDE, tmp_path / "server"], input=message)
    whole = equalbits.load(exported(run, arm))
    assert json.loads(answer) == whole.serve(whole.encode(Image.open(photo))).tolist()


@pytest.mark.parametrize(
    ("arm", "message", "words"),
    [
        ("TOPK@32", b"", "length in bytes is 0, and must be 4"),
        ("TOPK@32", bytes(5), "length in bytes is 5, and must be 4"),
        ("LAB", b"\xe0", "field 0 is 7, and must be below 5"),
        ("CASCADE@900", bytes(9), "must be 1 for a class alone"),
        ("CASCADE@900", b"\x90", "damaged or cut short"),
        ("WEBP@900", bytes(113), "must be 1 to 112"),
        ("JPEG@600", b"\xff" * 9, "does not begin with a size"),
        ("LAB", "0", "takes the bytes"),
    ],
)
def test_a_wrong_message_gets_a_clear_error(run, arm, message, words):
    with pytest.raises(Refusal, match=words):
        equalbits.load(exported(run, arm)).serve(message)


def test_a_record_exports_its_primary_pair_and_nothing_is_overwritten(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(run.parents[2])
    assert cli.main(["seal", str(run), "--to", record := str(tmp_path / "record")]) == 0
    assert cli.main(["export", record, "TOPK@32", "--to", str(tmp_path / "new")]) == 0
    assert (tmp_path / "new/client.onnx").read_bytes() == (exported(run, "TOPK@32") / "client.onnx").read_bytes()
    for arm, target, words in [("LAB", "a", "primary pair"), ("NONE", "b", "Choose from"), ("LAB", "new", "exists")]:
        assert cli.main(["export", record, arm, "--to", str(tmp_path / target)]) == 1
        assert words in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "record"]
