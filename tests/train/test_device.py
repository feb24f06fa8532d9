"""The choice of device, with stand-ins for hardware that the tests may lack."""

import pytest
import torch

from equalbits.files import Refusal
from equalbits.runs import preflight
from equalbits.runs.run import Run
from equalbits.train import device, loop


@pytest.fixture
def choose(monkeypatch):
    def choose(cuda=False, mps=None, **variables):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: bool(mps))
        monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(mps or "2.13.0"))
        monkeypatch.setattr("os.environ", variables)
        return device.chosen.__wrapped__().type

    return choose


def test_mps_is_chosen_only_where_it_is_right_and_the_variable_overrides(choose):
    assert (choose(mps="2.13.1"), choose(mps="2.14.0"), choose(cuda=True)) == ("cpu", "mps", "cuda")
    assert choose(cuda=True, EQUALBITS_DEVICE="cpu") == choose(SLURM_JOB_GPUS="0", EQUALBITS_DEVICE="cpu") == "cpu"


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"EQUALBITS_DEVICE": "gpu"}, "cpu, cuda or mps"),
        ({"EQUALBITS_DEVICE": "cuda"}, "a CUDA build"),
        ({"EQUALBITS_DEVICE": "mps", "mps": "2.13.0"}, "PyTorch 2.14"),
        ({"SLURM_JOB_GPUS": "0"}, "holds a GPU that its PyTorch cannot use"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(choose, machine, words):
    with pytest.raises(Refusal, match=words):
        choose(**machine)


def test_a_compiler_that_cannot_build_is_not_used(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function: function)
    assert device.can_compile.__wrapped__()
    monkeypatch.setattr(torch, "compile", lambda function: lambda x: 1 / 0)
    assert not device.can_compile.__wrapped__()


def test_the_streams_of_a_card_are_made_once(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda card: object())
    assert loop._streams(99) == loop._streams(99) and len(set(loop._streams(99))) == 4


def test_planning_a_run_never_asks_for_the_gpu(workshop, monkeypatch):
    (workshop / "mine.yml").write_text("seeds: 1\ndata: images.npz\narms: [TOPK@16, LAB]")
    monkeypatch.setattr(device, "chosen", None)
    preflight.check(run := Run.of_file("mine.yml"))
    assert len(preflight.units(run, [1])) == 8
