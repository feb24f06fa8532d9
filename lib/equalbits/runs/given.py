"""What `measure` is given, as arrays that attackers can read: images, messages of any kind, and secrets."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from equalbits import memory
from equalbits.datasets.images import SMALL, Size, as_images, few, read_npz
from equalbits.files import Refusal
from equalbits.study.settings import MAX_BITS

MAX_VALUES, MAX_IN_ALL = 2**22, 2**32  # of one message, and of all together
SIDES = (16, 1024)  # of the images that are kept at their own size
ARRAYS = ("messages", "labels", "again", "reconstructions", "secrets", "lengths")


def array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray([array(each) for each in values] if _holds(values, torch.Tensor) else values)
    except ValueError:
        raise Refusal("These rows differ in shape. Pass one array, or messages as a list of `bytes`.") from None


def _holds(values: Any, kind: Any) -> bool:
    listed = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object)
    return listed and len(values) > 0 and all(isinstance(each, kind) for each in values)


def from_file(path: str | os.PathLike, given: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any], list[str]]:
    """An .npz's images, its other arrays where the caller gave none, and a note on those that were not read."""
    arrays = read_npz(Path(path))
    if not {"images", "messages"} <= arrays.keys():
        raise Refusal(f"{path} holds {few(list(arrays)) or 'nothing'}. Save images, messages and optional labels.")
    named = {key.removeprefix("secret_"): arrays.pop(key) for key in list(arrays) if key.startswith("secret_")}
    named |= {"secret": arrays.pop("secrets")} if "secrets" in arrays else {}
    found = {name: arrays.pop(name, None) for name in ARRAYS} | {"secrets": named}
    images, told = arrays.pop("images"), {name: value for name, value in given.items() if value is not None}
    return images, found | told, [f"These arrays have names that are not read: {few(sorted(arrays))}."] * bool(arrays)


def pictures(images: Any, size: Size | int | None) -> tuple[np.ndarray, list[str]]:
    """Images at the given size, or at their own if the scores and attackers can take that."""
    images = array(images)
    if size is None:
        own = images.shape[2:] if images.ndim == 4 and images.shape[3] > 4 else images.shape[1:3]
        fits = len(own) == 2 and min(own) >= SIDES[0]
        size = tuple(max(SIDES[0], side * min(SIDES[1], max(own)) // max(own)) for side in own) if fits else SMALL
    size = (size, size) if isinstance(size, int) else tuple(size)
    if len(size) != 2 or not SIDES[0] <= min(size) <= max(size) <= SIDES[1]:
        raise Refusal(f"size is a side, or a height and a width, from {SIDES[0]} to {SIDES[1]:,} pixels.")
    return as_images(images, size)


def redrawings(images: Any, size: Size) -> np.ndarray:
    """A decoder's floats may stray a little outside [0, 1]."""
    if (images := array(images)).dtype.kind == "f" and images.size and images.min() > -0.5 and images.max() < 1.5:
        images = images.clip(0, 1)
    try:
        return as_images(images, size)[0]
    except Refusal as refusal:
        raise Refusal(f"reconstructions: {refusal}") from None


def cells(secrets: Any, count: int) -> dict[str, tuple[str | None, np.ndarray]]:
    """Each secret's kind if pandas states it, and its values as text. There may be one column or several."""
    if secrets is None:
        return {}
    one = getattr(secrets, "ndim", 0) == 1 or not hasattr(secrets, "items")
    found = {}
    for name, column in [(getattr(secrets, "name", None) or "secret", secrets)] if one else secrets.items():
        if (values := np.asarray(array(column) if isinstance(column, torch.Tensor) else column, object)).size != count:
            raise Refusal(f"The secret {name} has {values.size:,} values. Pass one for each of the {count:,} images.")
        texts = (each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values.ravel())
        kind = "category" if str(getattr(column, "dtype", "")) == "category" else None
        found[str(name)] = kind, np.array(["" if text in ("nan", "None", "<NA>", "NaT") else text for text in texts])
    return found


@dataclass
class Sent:
    """`values` are what attackers read, as a vector or a channels-first map. `sizes` are each message's bits."""

    values: np.ndarray
    sizes: np.ndarray
    files: list[bytes] | None = None  # where the messages are byte strings

    def bits(self, rows: np.ndarray) -> np.ndarray | None:
        """The bits of messages that may be files."""
        if self.files is not None:
            return np.unpackbits(_padded([self.files[row] for row in rows], self.sizes.max() // 8), axis=1)
        if self.values.ndim == 2 and self.values.dtype in (bool, np.uint8):
            return self.values[rows] if self.values.dtype == bool else np.unpackbits(self.values[rows], axis=1)
        return None


def _padded(files: list[bytes], longest: int) -> np.ndarray:
    rows = np.zeros((len(files), longest), np.uint8)
    for row, file in zip(rows, files, strict=True):
        row[: len(file)] = np.frombuffer(file, np.uint8)
    return rows


def _check_size(count: int, each: int) -> None:
    if each > MAX_VALUES or count * each > MAX_IN_ALL:
        limit = f"{MAX_VALUES:,} values or bytes an image, or {MAX_IN_ALL:,} in all"
        raise Refusal(f"messages is over the limit of {limit}. Pass fewer.")


def _of_files(files: list[bytes], longest: int = 0) -> Sent:
    """Attackers read the bits, or the bytes of long messages, and then the length if that varies."""
    lengths = np.array([len(file) for file in files])
    _check_size(len(files), longest := max(longest, lengths.max(), 1))
    memory.require(2 * len(files) * longest * (8 if 8 * longest <= MAX_BITS else 1), "These messages", "Pass fewer")
    rows = _padded(files, longest)
    rows = np.unpackbits(rows, axis=1) if 8 * longest <= MAX_BITS else rows
    told = np.column_stack([255 * lengths // longest, lengths[:, None] >> np.arange(int(longest).bit_length()) & 1])
    return Sent(np.hstack([rows, told.astype(np.uint8)]), 8 * lengths, files)


def _as_map(values: np.ndarray, size: Size) -> np.ndarray:
    """Channels first. Of the two ways to read three axes, it takes the one with the proportions of the images."""
    if values.ndim == 3:
        return values[:, None]
    if values.ndim != 4:
        return values.reshape(len(values), -1)
    last, first = (abs(math.log(a / b * size[1] / size[0])) for a, b in (values.shape[1:3], values.shape[2:]))
    return values.transpose(0, 3, 1, 2) if last < first else values


def messages(given: Any, count: int, size: Size, lengths: Any = None, longest: int = 0) -> Sent:
    """Bits, numbers or byte strings, with a row for each image."""
    values = None if _holds(given, bytes | bytearray | memoryview) else array(given)
    if (values is not None and (values.ndim == 0 or values.size == 0)) or len(given) != count:
        shape = f"{len(given):,} rows" if values is None else f"shape {values.shape}"
        raise Refusal(f"messages has {shape}. Pass one row for each of the {count:,} images.")
    if values is None:
        return _of_files([bytes(each) for each in given], longest)
    if lengths is not None:
        lengths, rows = array(lengths), np.ascontiguousarray(values).view(np.uint8).reshape(count, -1)
        whole = lengths.shape == (count,) and lengths.dtype.kind in "iu"
        if (values.dtype.kind not in "SV" and values.dtype != np.uint8) or not whole:
            raise Refusal("lengths gives the bytes of each row of messages, which must then be uint8 or byte strings.")
        if not 0 <= lengths.min() <= lengths.max() <= rows.shape[1]:
            raise Refusal(f"lengths must be from 0 to {rows.shape[1]:,}, the bytes in a row of messages.")
        return _of_files([row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)], longest)
    if values.dtype.kind in "SV" and values.ndim == 1:
        return _of_files([bytes(each) for each in values], longest)
    if values.dtype.kind not in "biuf":
        raise Refusal(f"messages holds {values.dtype}. Pass booleans, integers, floats or a list of `bytes`.")
    _check_size(count, values[0].size)
    chunks, each = np.array_split(values, -(-values.size // 2**24)), values[0].size
    if any(all(((c == 1) | (c == off)).all() for c in chunks) for off in (0, -1)):
        return Sent(_as_map(values == 1, size), np.full(count, each))
    if values.dtype.kind == "f" and not all(np.isfinite(chunk).all() for chunk in chunks):
        raise Refusal("Some messages hold NaN or infinity. Replace those with the numbers that were really sent.")
    sizes = np.full(count, 8 * values.itemsize * each)
    if values.dtype not in (np.uint8, np.int8, np.int16, np.float16, np.float32):
        values = (values - values.mean(0)).astype(np.float32)  # centred first, so that little precision is lost
    if values.dtype.kind == "f" and not 0.01 < (span := float(values.max()) - float(values.min()) or 1) < 1e6:
        values = values / np.float32(10.0 ** round(math.log10(span)))  # attackers take a tiny spread for none
    return Sent(_as_map(values, size), sizes)
