"""`equalbits measure`: the leakage of messages that another system made."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import stdtrit

from equalbits import checks, progress, scores, wire
from equalbits.attack import Attempt, Pairs
from equalbits.attackers import BUILT_IN, Attacker
from equalbits.datasets import drop_repeats
from equalbits.device import resident
from equalbits.files import Refusal
from equalbits.images import as_images, as_labels, few, read_npz
from equalbits.plugins import blamed, resolve
from equalbits.study import MAX_BITS, SHORT_MESSAGE, Attack
from equalbits.study import Attacker as Settings
from equalbits.train import train

MIN_IMAGES = 100
MIN_STEPS = 300  # an attacker's own epochs are set for 20,000 pairs, and would leave it untrained on a few hundred
MAX_VALUES = 2**31  # bits in all; each becomes a float


def as_bits(messages: np.ndarray, count: int) -> np.ndarray:
    """Booleans, 0/1 or ±1 as booleans, with one row for each image."""
    if messages.ndim == 0 or len(messages) != count or messages.size == 0:
        raise Refusal(f"messages has shape {messages.shape}. Pass one row of bits for each of the {count:,} images.")
    if messages[0].size > MAX_BITS or messages.size > MAX_VALUES:
        raise Refusal(f"messages is over the limit of {MAX_BITS:,} bits an image or {MAX_VALUES:,} in all. Pass fewer.")
    if messages.dtype.kind not in "biuf" or not any(((messages == 1) | (messages == off)).all() for off in (0, -1)):
        raise Refusal(
            "messages must be booleans, 0/1 or ±1. "
            "Quantise real values, unpack bytes with np.unpackbits, and use x > 0 where np.sign left zeros."
        )
    return (messages == 1).reshape(count, -1)


def _array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)


def _inputs(images: Any, messages: Any, labels: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, list[str]]:
    notes = []
    if isinstance(images, str | os.PathLike):
        arrays = read_npz(Path(images))
        if not {"images", "messages"} <= arrays.keys():
            raise Refusal(
                f"{images} holds {few(list(arrays)) or 'nothing'}. Save images, messages and optional labels."
            )
        if unused := sorted(arrays.keys() - {"images", "messages", "labels"}):
            notes.append(f"Only images, messages and labels are read, so these were not: {few(unused)}.")
        images, messages, labels = arrays["images"], arrays["messages"], arrays.get("labels")
    pictures, changes = as_images(_array(images))
    bits = as_bits(_array(messages), len(pictures))
    kept, repeats = drop_repeats(pictures)
    if len(kept) < MIN_IMAGES:
        raise Refusal(f"There are {len(kept)} distinct images. Pass at least {MIN_IMAGES}, and better 10,000.")
    classes = None if labels is None else as_labels(_array(labels), len(pictures))[0][kept]
    return pictures[kept], bits[kept], classes, notes + changes + repeats


def measure(
    images: Any,
    messages: Any = None,
    labels: Any = None,
    *,
    attackers: Sequence[str] | str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Attack messages made elsewhere. Pass the arrays, or the path of an .npz that holds them under these names.

    The pairs are split 70/10/20. Attackers learn from the first part, the strongest is picked on the second, and all
    figures come from the third. docs/own-work.md lists the keys of the result.
    """
    pictures, bits, classes, notes = _inputs(images, messages, labels)
    order = np.random.default_rng(abs(seed)).permutation(len(pictures))
    own, dev, test = np.split(order, [len(order) * 7 // 10, len(order) * 8 // 10])
    learn, choose, report = (Pairs(resident(bits[rows]).float(), resident(pictures[rows])) for rows in (own, dev, test))
    attempts = {}
    attackers = attackers or ["MLP", *(["Decoder-S"] if bits.shape[1] > SHORT_MESSAGE else [])]
    for name in [attackers] if isinstance(attackers, str) else attackers:
        with blamed(f"Attacker {name}"):
            if not isinstance(name, str):
                raise ValueError("name it with a string, such as 'MLP' or 'file.py:Class'")
            kind = resolve(name, Attacker, BUILT_IN)[0]
        epochs = max(kind.recipe.epochs, MIN_STEPS // max(1, len(own) // kind.recipe.batch))
        attack = Attack(name=name, attacker=Settings(model=name, epochs=epochs))
        attempts[name] = Attempt(name, kind, attack, learn, choose, learn.images, seed)
    work, on_dev = {(seed, name): attempt.model.cost for name, attempt in attempts.items()}, {}
    with tempfile.TemporaryDirectory() as scratch, progress.shown(Path(scratch) / "progress", work):
        for job in train((attempt.course for attempt in attempts.values()), seed):
            on_dev[job.name] = float(scores.psnr(attempts[job.name].redraw(choose.messages), pictures[dev]).mean())
    strongest = max(attempts, key=on_dev.__getitem__)
    scored = scores.Scorer(pictures[test])(attempts[strongest].redraw(report.messages))
    psnr, groups = scored["psnr"], np.zeros(len(pictures), int) if classes is None else classes
    half = stdtrit(len(test) - 1, 0.975) * psnr.std(ddof=1) / np.sqrt(len(test))
    floors = {
        name: float(scores.psnr(drawn, pictures[test]).mean())
        for name, drawn in scores.floors(pictures[own], groups[own], groups[test]).items()
    }
    notes += [checks.FAILED.format(strongest)] if psnr.mean() < floors["F0"] - checks.BROKEN else []
    notes += ["FY is below F0: there are too few images in each class to find its mean."] * (
        floors["FY"] < floors["F0"]
    )
    return {
        "bits": bits.shape[1],
        "psnr": float(psnr.mean()),
        "psnr_ci": [float(psnr.mean() - half), float(psnr.mean() + half)],
        "ssim": float(scored["ssim"].mean()),
        "F0": floors["F0"],
        "FY": None if classes is None else floors["FY"],
        "linkage": float(wire.identities(bits[test]).max() + 1) / len(test),
        "attacker": strongest,
        "dev_psnr": on_dev,
        "images": {"train": len(own), "dev": len(dev), "test": len(test)},
        "notes": notes,
    }


def in_words(result: dict[str, Any]) -> str:
    (low, high), sizes = result["psnr_ci"], result["images"]
    label = "not measured (no labels)" if result["FY"] is None else f"{result['FY']:.3f} dB with the true label"
    lines = [
        f"bits     {result['bits']:,}",
        f"PSNR     {result['psnr']:.3f} dB (95% interval over images {low:.3f} to {high:.3f}), by {result['attacker']}",
        f"SSIM     {result['ssim']:.3f}",
        f"F0       {result['F0']:.3f} dB with no message",
        f"FY       {label}",
        f"linkage  {result['linkage']:.4f} among {sizes['test']:,} test images",
        f"The attacker learned from {sizes['train']:,} pairs. With more, or a better model, it could find more.",
    ]
    return "\n".join(lines + result["notes"])
