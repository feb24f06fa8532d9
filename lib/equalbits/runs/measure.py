"""`equalbits measure`: the leakage of messages that another system made."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import stdtrit

from equalbits import intervals, progress, wire
from equalbits.analysis import checks
from equalbits.attackers import BUILT_IN, Attacker, Opener, scores
from equalbits.attackers.attack import Attack, Pairs
from equalbits.attackers.floors import floor
from equalbits.attackers.mlp import principal_components
from equalbits.datasets import copies
from equalbits.datasets.groups import any_shared, deal
from equalbits.datasets.images import as_images, as_labels, few, read_npz
from equalbits.files import Refusal
from equalbits.study.plugins import blamed, resolve
from equalbits.study.settings import MAX_BITS, SHORT_MESSAGE, AttackerSettings, AttackSettings
from equalbits.train import train
from equalbits.train.device import as_guest, resident

MIN_IMAGES = 100
MAX_VALUES = 2**31  # bits in all


def as_bits(messages: np.ndarray, count: int) -> np.ndarray:
    """Booleans, 0/1 or ±1 as booleans, with one row for each image."""
    if messages.ndim == 0 or len(messages) != count or messages.size == 0:
        raise Refusal(f"messages has shape {messages.shape}. Pass one row of bits for each of the {count:,} images.")
    if messages[0].size > MAX_BITS or messages.size > MAX_VALUES:
        raise Refusal(f"messages is over the limit of {MAX_BITS:,} bits an image or {MAX_VALUES:,} in all. Pass fewer.")
    chunks = np.array_split(messages, -(-count // 256))
    if messages.dtype.kind not in "biuf" or not any(
        all(((c == 1) | (c == off)).all() for c in chunks) for off in (0, -1)
    ):
        raise Refusal(
            "messages must be booleans, 0/1 or ±1. "
            "Quantise real values, unpack bytes with np.unpackbits, and use x > 0 where np.sign left zeros."
        )
    return (messages.view(bool) if messages.dtype in (bool, np.uint8) else messages == 1).reshape(count, -1)


def _array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)


def _inputs(images: Any, **given: Any) -> tuple[np.ndarray, dict[str, Any], list[str]]:
    """The images, the other arrays by name, and notes."""
    notes = []
    if isinstance(images, str | os.PathLike):
        arrays = read_npz(Path(images))
        if not {"images", "messages"} <= arrays.keys():
            raise Refusal(
                f"{images} holds {few(list(arrays)) or 'nothing'}. Save images, messages and optional labels."
            )
        if unused := sorted(arrays.keys() - {"images", *given}):
            notes.append(f"Only images, messages, labels and again are read, so these were not: {few(unused)}.")
        images, given = arrays["images"], {name: arrays.get(name) for name in given}
    pictures, changes = as_images(_array(images))
    return pictures, given, notes + changes


@as_guest()
def _measure(images: Any, attackers: Sequence[str] | str | None, seed: int, **given: Any) -> dict[str, Any]:
    pictures, given, notes = _inputs(images, **given)
    bits = as_bits(_array(given.pop("messages")), len(pictures))
    again = bits if given["again"] is None else as_bits(_array(given["again"]), len(pictures))
    if again.shape != bits.shape:
        raise Refusal(
            f"again has {again.shape[1]:,} bits an image and messages {bits.shape[1]:,}. Pass the same format."
        )
    classes = None if given["labels"] is None else as_labels(_array(given["labels"]), len(pictures))[0]
    kept, repeats = copies.drop_repeats(pictures)
    if len(kept) < MIN_IMAGES:
        raise Refusal(f"There are {len(kept)} distinct images. Pass at least {MIN_IMAGES}, and better 10,000.")
    groups, near = copies.near_copies(pictures[kept], 0 * kept)
    order, notes = np.random.default_rng(abs(seed)).permutation(np.unique(groups)), notes + repeats + near
    plain = np.split(order, [len(order) * 7 // 10, len(order) * 8 // 10])
    cut = deal(order, groups, 0 * kept, (0.7, 0.1, 0.2)) if any_shared(groups) else plain
    own, dev, test = (kept[rows] for rows in cut)
    learn, choose, report = (Pairs(resident(bits[rows]), resident(pictures[rows])) for rows in (own, dev, test))
    length, linkage = bits.shape[1], wire.linkage(bits[test], again[test])
    del bits, again  # the parts are copies, and the whole may be gigabytes
    names = attackers or ["MLP", *(["Decoder-S"] if length > SHORT_MESSAGE else [])]
    kinds, drawn, on_dev = {}, {}, {}
    for name in [names] if isinstance(names, str) else names:
        with blamed(f"Attacker {name}"):
            if not isinstance(name, str):
                raise ValueError("name it with a string, such as 'MLP' or 'file.py:Class'")
            kinds[name] = resolve(name, Attacker, BUILT_IN)
    opener = Opener((length,))
    opener.prepare(learn.messages, learn.images)
    kinds |= {"Opener": (Opener, None)} if opener.opens else {}
    work = {(seed, name): kind.cost + 1 for name, (kind, _) in kinds.items()}
    with tempfile.TemporaryDirectory() as scratch, progress.shown(Path(scratch) / "progress", work):
        for name, (kind, code) in kinds.items():  # one at a time, since each may take gigabytes
            settings = AttackSettings(name=name, attacker=AttackerSettings(model=name))
            attack = Attack(name, kind, settings, learn, choose, learn.images, seed, code)
            list(train([attack.job()], seed))
            on_dev[name] = float(scores.psnr(attack.redraw(choose.messages), pictures[dev]).mean())
            drawn[name] = attack.redraw(report.messages)
            del attack
    strongest = max(drawn, key=on_dev.__getitem__)
    scored = scores.Scorer(pictures[test])(drawn[strongest])
    psnr, known = scored["psnr"], np.zeros(len(pictures), int) if classes is None else classes
    draws = intervals.by_group(psnr, groups[kept.searchsorted(test)])
    half = stdtrit(len(draws) - 1, 0.975) * draws.std(ddof=1) / np.sqrt(len(draws)) if len(draws) > 1 else psnr.mean()
    floors = {
        name: float(scores.psnr(floor(pictures[own], told[own], told[test]), pictures[test]).mean())
        for name, told in (("F0", 0 * known), ("FY", known))
    }
    notes += [checks.FAILED.format(strongest)] if psnr.mean() < floors["F0"] - checks.BROKEN else []
    notes += ["FY is below F0: there are too few images in each class to find its mean."] * (
        floors["FY"] < floors["F0"]
    )
    return {
        "bits": length,
        "psnr": float(psnr.mean()),
        "psnr_ci": [float(psnr.mean() - half), float(psnr.mean() + half)],
        "ssim": float(scored["ssim"].mean()),
        "F0": floors["F0"],
        "FY": None if classes is None else floors["FY"],
        "linkage": linkage,
        "encoded_again": given["again"] is not None,
        "attacker": strongest,
        "dev_psnr": on_dev,
        "images": {"train": len(own), "dev": len(dev), "test": len(test)},
        "notes": notes,
    }


def measure(
    images: Any,
    messages: Any = None,
    labels: Any = None,
    *,
    again: Any = None,
    attackers: Sequence[str] | str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Attack messages made elsewhere. Pass the arrays, or the path of an .npz that holds them under these names.

    The pairs are split 70/10/20. Attackers learn from the first part, the strongest is picked on the second, and all
    figures come from the third. `again` is a second encoding of the same images. docs/own-work.md has the rest.
    """
    try:
        return _measure(images, attackers, seed, messages=messages, labels=labels, again=again)
    except MemoryError:
        raise Refusal("There is not enough memory. Use fewer images or shorter messages.") from None
    finally:
        principal_components.cache_clear()


def in_words(result: dict[str, Any]) -> str:
    (low, high), sizes = result["psnr_ci"], result["images"]
    label = "not measured (no labels)" if result["FY"] is None else f"{result['FY']:.3f} dB with the true label"
    assumed = (
        "" if result["encoded_again"] else ", if an image always gives the same message (pass `again` to test that)"
    )
    lines = [
        f"bits     {result['bits']:,}",
        f"PSNR     {result['psnr']:.3f} dB (95% interval over images {low:.3f} to {high:.3f}), by {result['attacker']}",
        f"SSIM     {result['ssim']:.3f}",
        f"F0       {result['F0']:.3f} dB with no message",
        f"FY       {label}",
        f"linkage  {result['linkage']:.4f} among {sizes['test']:,} test images{assumed}",
        f"The attacker learned from {sizes['train']:,} pairs. With more, or a better model, it could find more.",
    ]
    return "\n".join(lines + result["notes"])
