import json

import numpy as np
import pytest

import equalbits
from equalbits import cli, foreign
from equalbits.files import Refusal


@pytest.fixture
def leaky(monkeypatch):
    """Images whose quadrants are light or dark as the message says, under noise that it does not carry."""
    monkeypatch.setattr(foreign, "MIN_STEPS", 40)
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (150, 4))
    quadrants = (bits * 150 + 40).reshape(-1, 2, 2, 1).repeat(16, 1).repeat(16, 2)
    return (quadrants + rng.integers(0, 20, (150, 32, 32, 3))).astype(np.uint8), bits, bits[:, 0]


def test_a_message_that_draws_the_image_is_found_out_and_a_random_one_is_not(leaky):
    images, bits, labels = leaky
    told, blind = equalbits.measure(images, bits, labels), equalbits.measure(images, bits[::-1])
    assert told["psnr_ci"][0] > told["FY"] + 8 > told["F0"] + 8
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
