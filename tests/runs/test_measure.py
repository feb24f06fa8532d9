import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import equalbits
import tiny
from equalbits import cli
from equalbits.attackers import attack, scores
from equalbits.files import Refusal
from equalbits.runs import measure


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
        (lambda images, bits: (images, np.where(bits, np.nan, 2)), "NaN or infinity"),
        (lambda images, bits: (images, bits.astype(str)), "a list of `bytes`"),
        (lambda images, bits: (images, [row[: 1 + row[0]] for row in bits]), "differ in shape"),
        (lambda images, bits: (images, bits.T), "one row for each"),
        (lambda images, bits: (images, np.broadcast_to(0.5, (150, 2**23))), "over the limit"),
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
    result = equalbits.measure(wide, np.unpackbits(files, axis=1), attackers="Opener", size=32)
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


@pytest.mark.parametrize("form", ["floats", "int8 map", "channels last", "bytes", "npz with lengths"])
def test_numbers_maps_and_byte_strings_are_attacked_as_what_they_are(form, monkeypatch, tmp_path):
    """Each form holds the image's 4×4 blocks, which are all there is to it."""
    monkeypatch.setattr(attack, "MIN_STEPS", 1)
    images = tiny.images(1, 600)[0].repeat(2, 2)[:, :24, :48]
    blocks, mixing = images[:, ::4, ::4] - 128.0, np.random.default_rng(0).normal(size=(3, 40)) / 3
    files = [row.tobytes() + bytes(n % 3) for n, row in enumerate(images[:, ::8, ::16])]
    messages = {"floats": blocks[:, ::2, ::4].reshape(600, -1) / 1e9 + 7, "bytes": files}.get(form)
    if form == "npz with lengths":
        np.savez(tmp_path / "m.npz", images=images, messages=np.array(files), lengths=list(map(len, files)))
        images = tmp_path / "m.npz"
    elif messages is None:
        messages = (blocks @ mixing).clip(-127, 127).astype(np.int8)
        messages = messages.transpose(0, 3, 1, 2) if form == "int8 map" else messages
    result = equalbits.measure(images, messages, attackers="Ridge")
    assert result["psnr"] > 40 and result["ceiling"] is None and not result["attack_failed"]
    assert result["mean_bits"] == {"floats": 27 * 64, "bytes": 224, "npz with lengths": 224}.get(form, 72 * 40 * 8)


@pytest.mark.slow
def test_files_of_any_length_are_opened_at_the_images_own_size():
    images = tiny.images(1, 100)[0].repeat(2, 1)
    result = equalbits.measure(images, [saved(image, "PNG") for image in images])
    assert result["attacker"] == "Opener" and result["psnr"] > 80 and not result["notes"]


def test_finding_nothing_in_long_distinct_messages_reads_as_a_failed_attack(leaky):
    result = equalbits.measure(leaky[0], [np.random.default_rng(n).bytes(32) for n in range(150)], attackers="Ridge")
    assert result["attack_failed"] and "the attack failed" in measure.in_words(result)


def test_ones_own_reconstructions_compete_and_cannot_pass_the_ceiling(leaky):
    images, bits, _ = leaky
    honest = (bits * 120 + 60).reshape(-1, 2, 2, 1).repeat(16, 1).repeat(16, 2).repeat(3, 3).astype(np.uint8)
    fair, cheat = (
        equalbits.measure(images, bits, reconstructions=each, attackers="Ridge") for each in (honest, images)
    )
    assert fair["attacker"] == "reconstructions" and fair["valid"] and fair["pooled_psnr"] < fair["ceiling"]
    assert not cheat["valid"] and "reconstructions beat the ceiling" in cheat["notes"][0]


@pytest.mark.slow
def test_secrets_are_read_beside_the_label_alone(leaky):
    images, bits, labels = leaky
    who = np.array(["Ann", "Bo", None], object)[np.where(np.arange(150) % 10, bits[:, 1], 2)]
    found = equalbits.measure(images, bits, labels, secrets={"who": who, "same": labels}, attackers="Ridge")["secrets"]
    assert found["who"]["accuracy"] == 1 > 0.75 > found["who"]["baseline"] and found["who"]["empty"] > 0
    assert found["same"]["accuracy"] == found["same"]["baseline"] == 1


def test_a_secret_is_read_from_opened_files_and_a_rare_one_gets_a_wide_interval(monkeypatch):
    monkeypatch.setattr("equalbits.attackers.readers.STEPS", 10)
    images = tiny.images(1, 200)[0]
    people = pd.Categorical(np.digitize(images[:, 0, 0, 0], [128]) + 0.5)
    secrets = {"who": people, "rare": np.arange(200) % 7 == 0}
    found = equalbits.measure(images, [saved(x, "JPEG") for x in images], secrets=secrets, attackers="Opener")[
        "secrets"
    ]
    assert found["who"]["accuracy"] > 0.85 and found["who"]["kind"] == "category"
    assert found["who"]["accuracy_ci"][0] < 0.97 and np.diff(found["rare"]["accuracy_ci"]) > 0.2
