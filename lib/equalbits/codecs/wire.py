"""The wire: fields at fixed widths, most significant bit first, one message after another with no padding."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

MAX_WIDTH = 62


def _runs(widths: Sequence[int]) -> Iterator[tuple[int, int, slice, slice]]:
    """For each run of equal widths: the width, the bytes of an integer that holds it, its fields and its bits."""
    field = bit = 0
    for width, run in itertools.groupby(widths):
        count, size = len(list(run)), np.min_scalar_type(2**width - 1).itemsize
        yield width, size, slice(field, field + count), slice(bit, bit + count * width)
        field, bit = field + count, bit + count * width


def pack(fields: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """Whole numbers (messages, fields) to bytes. Streams of a multiple of 8 messages can be joined end to end."""
    if fields.ndim != 2 or fields.shape[1] != len(widths):
        raise ValueError(f"it declares {len(widths)} fields a message but encodes to shape {fields.shape}")
    bits = np.empty((len(fields), sum(widths)), np.uint8)
    for width, size, columns, places in _runs(widths):
        values = fields[:, columns]
        with np.errstate(invalid="ignore"):
            cast = values.astype(f">u{size}", order="C")
        if (lost := (cast != values) | (cast > 2**width - 1)).any():
            raise ValueError(f"{values[lost][0]} does not round-trip through a {width}-bit field (0 to {2**width - 1})")
        bits[:, places] = np.unpackbits(cast.view(np.uint8)).reshape(-1, 8 * size)[:, -width:].reshape(len(bits), -1)
    return np.packbits(bits)


@dataclass(frozen=True)
class Messages:
    """A packed stream. Slicing it unpacks those messages into int64 fields."""

    stream: np.ndarray
    widths: Sequence[int]
    count: int

    def __len__(self) -> int:
        return self.count

    def bits(self, rows: slice = slice(None)) -> np.ndarray:
        (start, stop, _), length = rows.indices(self.count), sum(self.widths)
        skip, total = start * length % 8, (stop - start) * length
        covering = self.stream[start * length // 8 : -(-stop * length // 8)]
        return np.unpackbits(covering)[skip : skip + total].reshape(-1, length)

    def __getitem__(self, rows: slice) -> np.ndarray:
        bits = self.bits(rows)
        fields = np.empty((len(bits), len(self.widths)), np.int64)
        for width, size, columns, places in _runs(self.widths):
            padded = np.zeros((fields[:, columns].size, 8 * size), np.uint8)
            padded[:, -width:] = bits[:, places].reshape(-1, width)
            fields[:, columns] = np.packbits(padded).view(f">u{size}").reshape(len(bits), -1)
        return fields


def linkage(sent: np.ndarray, again: np.ndarray) -> float:
    """How often the nearest of a second encoding's rows of bits is the same image's, with ties shared out."""
    if np.array_equal(sent, again):
        return float(identities(sent).max() + 1) / len(sent)
    found, blocks = 0.0, range(0, sent.shape[1], 4096)
    for start in range(0, len(sent), 1024):
        rows = sent[start : start + 1024]
        signs = ([2 * bits[:, at : at + 4096].astype(np.float32) - 1 for bits in (rows, again)] for at in blocks)
        agreement = functools.reduce(np.add, (ours @ theirs.T for ours, theirs in signs))
        nearest = agreement == agreement.max(1, keepdims=True)
        found += (nearest.diagonal(start) / nearest.sum(1)).sum()
    return float(found) / len(sent)


def identities(bits: np.ndarray) -> np.ndarray:
    """A number for each row of bits, the same for equal rows and counting from 0."""
    rows = np.ascontiguousarray(np.packbits(bits, axis=1))
    return np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_inverse=True)[1]
