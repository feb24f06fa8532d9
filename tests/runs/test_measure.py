import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

import equalbits
import tiny
from equalbits import cli
from equalbits.attackers import attack, scores
from equalbits.files import Refusal


@pytest.fixture
def leaky(monkeypatch):
    """Images whose quadrants are light or dark as the message says, under noise that it does not carry."""
    monkeypatch.setattr(attack, "MIN_STEPS", 40)
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (150, 4))
    quadrants = (bits * 120 + 10).reshape(-1, 2, 2, 1).repeat(16, 1).repeat(16, 2)
    return (
        (quadrants + rng.integers(0, 100, (150, 16, 16, 3)).repeat(2, 1).repeat(2, 2)).astype(np.uint8),
        bits,
        bits[:, 0],
    )


def test_a_message_that_draws_the_image_is_found_out_and_a_random_one_is_not(leaky):
    images, bits, labels = leaky
    told, blind = equalbits.measure(images, bits, labels), equalbits.measure(images, bits[::-1])
    assert told["psnr_ci"][0] > told["FY"] + 3 > told["F0"] + 3
    assert blind["psnr"] < blind["F0"] + 0.3 and blind["FY"] is None
    assert told["bits"] == 4 and 10 <= told["linkage"] * told["images"]["test"] <= 16


def test_every_form_of_the_same_input_gives_the_same_result(leaky, tmp_path, capsys):
    images, bits, labels = leaky
    np.savez(tmp_path / "m.npz", images=images.transpose(0, 3, 1, 2) / 255, messages=bits * 2.0 - 1, labels=labels)
    assert cli.main(["measure", str(tmp_path / "m.npz"), "--json"]) == 0
    expected = equalbits.measure(images, bits.astype(bool), np.array(["cat", "dog"])[labels])
    assert json.loads(capsys.readouterr().out) | {"notes": []} == expected | {"notes": []}


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda images, bits: ((images - 120.0) / 60, bits), r"\[0, 1\]|0 to 1|uint8"),
        (lambda images, bits: (images, bits * 3), "booleans, 0/1 or ±1"),
        (lambda images, bits: (images, bits - bits[::-1]), "booleans, 0/1 or ±1"),
        (lambda images, bits: (images, bits.T), "one row of bits for each"),
        (lambda images, bits: (images[np.arange(150) % 50], bits), "50 distinct images"),
    ],
)
def test_what_is_ambiguous_gets_a_message_that_says_what_to_pass(leaky, spoil, words):
    with pytest.raises(Refusal, match=words):
        equalbits.measure(*spoil(*leaky[:2]))


def saved(image, kind, **options):
    Image.fromarray(image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(("kind", "header", "order"), [("WEBP", b"", "big"), ("JPEG", b"\1\2", "little")])
def test_a_message_that_is_an_image_file_leaks_what_opening_it_shows(kind, header, order, monkeypatch):
    monkeypatch.setattr(attack, "MIN_STEPS", 1)
    images = tiny.images(1, 100)[0]
    files = [saved(image, kind, quality=90) for image in images]
    padded = [np.frombuffer((header + file).ljust(8 + max(map(len, files)), b"\0"), np.uint8) for file in files]
    shown = scores.psnr(np.stack([np.asarray(Image.open(io.BytesIO(file))) for file in files]), images)
    result = equalbits.measure(images, np.unpackbits(padded, axis=1, bitorder=order), attackers="MLP")
    assert result["attacker"] == "Opener" and result["psnr"] == pytest.approx(shown.mean(), abs=0.5)


def test_a_squashed_file_is_stretched_back(monkeypatch):
    monkeypatch.setattr(attack, "MIN_STEPS", 1)
    wide = tiny.images(1, 100)[0].repeat(2, 2)
    files = np.stack([np.frombuffer(saved(image[:, ::2], "BMP"), np.uint8) for image in wide])
    result = equalbits.measure(wide, np.unpackbits(files, axis=1), attackers="Opener")
    assert result["psnr"] > result["F0"] + 10


def test_near_copies_add_no_leakage(monkeypatch):
    monkeypatch.setattr(attack, "MIN_STEPS", 60)
    rng, scenes = np.random.default_rng(0), tiny.images(1, 40)[0]
    shots = (scenes.repeat(4, 0) + rng.integers(0, 9, (160, 32, 32, 3))).astype(np.uint8)
    result = equalbits.measure(shots, rng.integers(0, 2, (40, 32)).repeat(4, 0))  # a name tells nothing of a new scene
    assert result["psnr"] < result["F0"] + 0.3 and "160 images are near copies, in 40 groups" in result["notes"][0]


def test_random_bits_link_no_image_to_a_second_encoding_and_noisy_ones_do(leaky):
    coins, fresh = np.random.default_rng(0).integers(0, 2, (2, 150, 48))
    noisy = coins ^ (np.arange(48) < 2)
    assert equalbits.measure(leaky[0], coins, again=fresh)["linkage"] < 0.2
    assert equalbits.measure(leaky[0], coins, again=noisy)["linkage"] == 1


def test_the_caller_is_left_as_it_was_and_its_modes_change_nothing(leaky, monkeypatch):
    def state():
        return torch.get_rng_state().tolist(), torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32

    monkeypatch.setattr("ctypes.CDLL", None)  # the way to the allocator
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    before, expected = state(), equalbits.measure(*leaky)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert equalbits.measure(*leaky) == expected and not torch.is_grad_enabled()
    assert state() == before


def test_too_little_memory_is_said_in_words(leaky, monkeypatch):
    monkeypatch.setattr("equalbits.attackers.mlp.perceptron", lambda *_: torch.empty(2**46))
    with pytest.raises(Refusal, match="MLP: there is not enough memory"):
        equalbits.measure(*leaky)
