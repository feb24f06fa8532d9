"""`equalbits measure`: the leakage of messages that another system made."""

import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from equalbits import intervals, memory, progress, wire
from equalbits.analysis import checks, tables
from equalbits.attackers import BUILT_IN, Attacker, Opener, ceilings, scores
from equalbits.attackers.attack import Attack, Pairs
from equalbits.attackers.decoders import WIDEST
from equalbits.attackers.floors import floor
from equalbits.attackers.mlp import principal_components
from equalbits.attackers.readers import Known, read_secret
from equalbits.datasets import copies
from equalbits.datasets.groups import any_shared, deal
from equalbits.datasets.images import SMALL, Size, as_labels
from equalbits.datasets.secrets import EMPTY, UNSEEN, Secret, balanced, unseen_spread
from equalbits.files import Refusal
from equalbits.runs import given
from equalbits.study.plugins import blamed, resolve
from equalbits.study.settings import CHEAP, SHORT_MESSAGE, AttackerSettings, AttackSettings
from equalbits.train import train
from equalbits.train.device import as_guest, resident

MIN_IMAGES = 100
Rows = list[np.ndarray]  # of the images that attackers learn from, are picked on and are tested on


def _split(pictures: np.ndarray, seed: int) -> tuple[Rows, np.ndarray, list[str]]:
    """70/10/20 without repeats and between groups of near copies. Also each test image's group, and notes."""
    kept, repeats = copies.drop_repeats(pictures)
    if len(kept) < MIN_IMAGES:
        raise Refusal(f"There are {len(kept)} distinct images. Pass at least {MIN_IMAGES}, and better 10,000.")
    groups, near = copies.near_copies(pictures[kept] if repeats else pictures, 0 * kept)
    order = np.random.default_rng(abs(seed)).permutation(np.unique(groups))
    plain = np.split(order, [len(order) * 7 // 10, len(order) * 8 // 10])
    cut = deal(order, groups, 0 * kept, (0.7, 0.1, 0.2)) if any_shared(groups) else plain
    return [kept[rows] for rows in cut], groups[cut[2]], repeats + near


def _interval(values: np.ndarray, groups: np.ndarray, more: float = 0) -> list[float]:
    draws = intervals.by_group(values, groups)
    half = stdtrit(len(draws) - 1, 0.975) * draws.std(ddof=1) / np.sqrt(len(draws)) if len(draws) > 1 else values.mean()
    return [float(values.mean() + side * np.hypot(half, more)) for side in (-1, 1)]


def _attackers(names: Sequence[str] | str | None, sent: given.Sent, own: Pairs, rows: np.ndarray) -> dict[str, Any]:
    """The attackers that were named, or else those that suit the messages. Image files are always opened."""
    some, opener = np.linspace(0, len(rows) - 1, 32).astype(int), Opener((1,))
    opener.size, bits = own.images.shape[1:3], sent.bits(rows[some])
    if bits is not None:
        opener.prepare(resident(bits), own.images[some])
    opens, large = bits is not None and opener.opens, sent.values[0].size > WIDEST
    decoder = "Decoder-S" if opener.size == SMALL else "Decoder-XS"
    usual = [*(["Ridge"] if large else CHEAP), *([decoder] if sent.sizes.max() > SHORT_MESSAGE and not opens else [])]
    kinds = {}
    for name in [names] if isinstance(names, str) else names or usual:
        with blamed(f"Attacker {name}"):
            if not isinstance(name, str):
                raise ValueError("name it with a string, such as 'MLP' or 'file.py:Class'")
            kinds[name] = resolve(name, Attacker, BUILT_IN)
    return kinds | ({"Opener": (Opener, None)} if opens else {})


def _redrawn(names: Any, sent: given.Sent, pairs: list[Pairs], rows: Rows, seed: int) -> Iterator[tuple]:
    """Each attacker's name and its pictures of each part. One trains at a time, since each may take gigabytes."""
    kinds = _attackers(names, sent, pairs[0], rows[0])
    work = {(seed, name): kind.cost + 1 for name, (kind, _) in kinds.items()}
    with tempfile.TemporaryDirectory() as scratch, progress.shown(Path(scratch) / "progress", work):
        for name, (kind, code) in kinds.items():
            bits = [sent.bits(each) for each in rows] if kind.reads_bits else [each.messages for each in pairs]
            if bits[0] is None:
                raise Refusal(f"Attacker {name} reads bits, and these messages are numbers. Pass them as `bytes`.")
            learn, choose, report = (Pairs(resident(b), p.images) for b, p in zip(bits, pairs, strict=True))  # type: ignore[arg-type]
            settings = AttackSettings(name=name, attacker=AttackerSettings(model=name))
            attack = Attack(name, kind, settings, learn, choose, learn.images, seed, code)
            list(train([attack.job()], seed))
            attack.tune()
            opened = attack.redraw(learn.messages) if kind is Opener else None  # any other has seen these images
            yield name, opened, attack.redraw(choose.messages), attack.redraw(report.messages)
            del attack


def _secret(secret: Secret, values: Rows, views: list[list[Known]], groups: np.ndarray, same: Any, seed: int) -> dict:
    """How well a secret is read from the label with the best view of the message, and from the label alone.

    `same` numbers the test messages, if there can be a ceiling.
    """
    used, seen = values[2] >= 0, views[0]
    _, probe, ours = max(
        (read_secret(secret.name, view, values[:2], seed) for view in views), key=lambda found: found[0]
    )
    alone = read_secret(secret.name, [Known.label_alone(each.labels) for each in seen], values[:2], seed)[2]
    unseen = unseen_spread((ours == values[2])[used], values[2][used])
    shares, baseline = (balanced((guesses == values[2])[used], values[2][used]) for guesses in (ours, alone))
    return {
        "accuracy": float(shares.mean()),
        "accuracy_ci": np.clip(_interval(shares, groups[used], unseen), 0, 1).tolist(),
        "baseline": float(baseline.mean()),
        "chance": 1 / len(np.unique(values[2][used])),
        "ceiling": None if same is None else ceilings.of_secret(same[used], seen[2].labels[used], values[2][used]),
        "probe": probe,
        "kind": secret.kind,
        "empty": int((values[2] == EMPTY).sum()),
        "unseen": int((values[2] == UNSEEN).sum()),
    }


@as_guest()
def _measure(images: Any, attackers: Any, seed: int, size: Size | int | None, **arrays: Any) -> dict[str, Any]:
    notes = list[str]()
    if isinstance(images, str | os.PathLike):
        images, arrays, notes = given.from_file(images, arrays)
    pictures, changes = given.pictures(images, size)
    count, size, lengths = len(pictures), pictures.shape[1:3], arrays.get("lengths")
    sent = given.messages(arrays.pop("messages"), count, size, lengths)
    again = (
        sent if arrays["again"] is None else given.messages(arrays["again"], count, size, None, sent.sizes.max() // 8)
    )
    if again.files and sent.files and again.sizes.max() > sent.sizes.max():
        sent = given.messages(sent.files, count, size, None, again.sizes.max() // 8)
    if again.values.shape != sent.values.shape:
        raise Refusal(
            f"again has rows of {again.values.shape[1:]} and messages of {sent.values.shape[1:]}. Pass the same format."
        )
    known = np.zeros(count, int) if arrays["labels"] is None else as_labels(given.array(arrays["labels"]), count)[0]
    theirs = None if arrays["reconstructions"] is None else given.redrawings(arrays.pop("reconstructions"), size)
    if theirs is not None and len(theirs) != count:
        raise Refusal(f"There are {len(theirs):,} reconstructions. Pass one for each of the {count:,} images.")
    memory.require(
        2 * (pictures.nbytes + sent.values.nbytes), "These images and messages", "Pass fewer, or a lower `size`"
    )
    (own, dev, test), groups, said = _split(pictures, seed)
    rows, secrets = [own, dev, test], {}
    for name, (kind, cells) in given.cells(arrays["secrets"], count).items():
        secret = Secret.of(name, kind, cells.tolist(), cells[own].tolist())
        if secret.edges is not None:
            notes.append(f"The secret {name} was read as numbers. If they are names, put a letter before each.")
        for part in (dev, test):
            secret.require_learnable(cells[part].tolist())
        secrets[name] = secret, [secret.values(cells[each].tolist()) for each in rows]
    flat = [each.values[test].reshape(len(test), -1) for each in (sent, again)]
    same, linkage, fixed = wire.identities(flat[0]), wire.linkage(*flat), np.array_equal(flat[0], flat[1])
    del flat, again
    pairs = [Pairs(resident(sent.values[each]), resident(pictures[each])) for each in rows]
    learned, chosen, tested = (each.images.cpu().numpy() for each in pairs)
    del images, pictures  # the parts are copies, and the whole may be gigabytes
    floors = {
        name: scores.psnr(floor(learned, told[own], told[test]), tested)
        for name, told in (("F0", 0 * known), ("FY", known))
    }
    on_dev, scored = dict[str, float](), {}
    brought = [] if theirs is None else [("reconstructions", theirs[own], theirs[dev], theirs[test])]
    views = [[each.messages for each in pairs]]
    for name, opened, on_choice, drawn in itertools.chain(brought, _redrawn(attackers, sent, pairs, rows, seed)):
        on_dev[name], scored[name] = float(scores.psnr(on_choice, chosen).mean()), scores.Scorer(tested)(drawn)
        if secrets and opened is not None:  # a probe finds far more in a picture than in its compressed bytes
            views.append([resident(each).permute(0, 3, 1, 2) for each in (opened, on_choice, drawn)])
    strongest = max(on_dev, key=on_dev.__getitem__)
    seen = [[Known(part, known[each]) for part, each in zip(view, rows, strict=True)] for view in views]
    psnr, (blind, told) = scored[strongest]["psnr"], (float(each.mean()) for each in floors.values())
    ceiling = ceilings.of_images(same, tested) if fixed else None
    above = [n for n, each in scored.items() if ceiling and tables.pooled(each["psnr"]) > ceiling + checks.ROUNDING]
    failed = tables.attack_failed(
        sent.sizes.max(), sent.sizes.mean(), (same.max() + 1) / len(same), psnr.mean() - max(blind, told)
    )
    notes += changes + said + checks.failed_attacks(["these messages"] * failed)
    notes += [f"A check failed: {name} beat the ceiling, so it saw more than the message." for name in above]
    notes += [checks.FAILED.format(strongest)] if psnr.mean() < blind - checks.BROKEN else []
    notes += ["FY is below F0: there are too few images in each class to find its mean."] * (told < blind)
    return {
        "bits": int(sent.sizes.max()),
        "mean_bits": float(sent.sizes.mean()),
        "psnr": float(psnr.mean()),
        "psnr_ci": _interval(psnr, groups),
        "ssim": float(scored[strongest]["ssim"].mean()),
        "tail": float((psnr > floors["FY"] + tables.TAIL).mean()),
        "pooled_psnr": tables.pooled(psnr),
        "ceiling": ceiling,
        "valid": not above,
        "attack_failed": failed,
        "F0": blind,
        "FY": None if arrays["labels"] is None else told,
        "linkage": linkage,
        "encoded_again": arrays["again"] is not None,
        "secrets": {
            name: _secret(*each, seen, groups, same if fixed else None, seed) for name, each in secrets.items()
        },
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
    reconstructions: Any = None,
    secrets: Any = None,
    again: Any = None,
    attackers: Sequence[str] | str | None = None,
    size: Size | int | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Attack messages made elsewhere. Pass the arrays, or the path of an .npz that holds them under these names.

    The pairs are split 70/10/20. Attackers learn from the first part, the strongest is picked on the second, and all
    figures come from the third. `again` is a second encoding of the same images. docs/measure.md has the rest.
    """
    arrays = {"labels": labels, "reconstructions": reconstructions, "secrets": secrets, "again": again}
    try:
        return _measure(images, attackers, seed, size, messages=messages, **arrays)
    except MemoryError:
        raise Refusal("There is not enough memory. Use fewer images or shorter messages.") from None
    finally:
        principal_components.cache_clear()


def in_words(result: dict[str, Any]) -> str:
    (low, high), sizes, ceiling = result["psnr_ci"], result["images"], result["ceiling"]
    label = "not measured (no labels)" if result["FY"] is None else f"{result['FY']:.3f} dB with the true label"
    assumed = ", if an image always gives the same message (pass `again` to test that)" * (not result["encoded_again"])
    varied = f" at most, and {result['mean_bits']:,.0f} on average" * (result["mean_bits"] < result["bits"])
    bound = "there is no ceiling" if ceiling is None else f"no attacker can pass {ceiling:.3f} dB on these images"
    lines = [
        f"secret   {name} is read at {found['accuracy']:.1%} (95% interval {found['accuracy_ci'][0]:.1%} to "
        f"{found['accuracy_ci'][1]:.1%}), and at {found['baseline']:.1%} without the message"
        + (f"; the ceiling is {found['ceiling']:.1%}" if found["ceiling"] else "")
        + f"; {found['empty'] + found['unseen']:,} images were left out" * bool(found["empty"] + found["unseen"])
        for name, found in result["secrets"].items()
    ]
    lines += [
        f"bits     {result['bits']:,}{varied}",
        f"PSNR     {result['psnr']:.3f} dB (95% interval over images {low:.3f} to {high:.3f}), by {result['attacker']}",
        f"pooled   {result['pooled_psnr']:.3f} dB; {bound}",
        f"tail     {result['tail']:.1%} of the images are redrawn over 2 dB better than without the message",
        f"SSIM     {result['ssim']:.3f}",
        f"F0       {result['F0']:.3f} dB with no message",
        f"FY       {label}",
        f"linkage  {result['linkage']:.4f} among {sizes['test']:,} test images{assumed}",
        f"The attacker learned from {sizes['train']:,} pairs. With more, or a better model, it could find more.",
    ]
    return "\n".join(lines + result["notes"])
