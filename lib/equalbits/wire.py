"""The wire: fields at fixed widths, most significant bit first, one message after another with no padding."""

import functools
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

MAX_WIDTH = 62
UNSENT = -1  # in the fields after the end of a message that stops early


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
    """A packed stream. Slicing it unpacks those messages into int64 fields.

    Where messages vary in length, `lengths` has the bits of each, as a packet's frame would.
    """

    stream: np.ndarray
    widths: Sequence[int]
    count: int
    lengths: np.ndarray | None = None

    @classmethod
    def of(cls, fields: np.ndarray, widths: Sequence[int], varies: bool = False) -> "Messages":
        if not varies:
            return cls(pack(fields, widths), widths, len(fields))
        unsent = fields == UNSENT
        bits = cls(pack(np.where(unsent, 0, fields), widths), widths, len(fields))._padded(slice(None))
        if (unsent[:, :-1] > unsent[:, 1:]).any():
            raise ValueError(f"only the last fields of a message may be {UNSENT}, for not sent")
        lengths = ~unsent @ np.array(widths)
        return cls(np.packbits(bits[np.arange(sum(widths)) < lengths[:, None]]), widths, len(fields), lengths)

    @classmethod
    def joined(cls, parts: Sequence["Messages"]) -> "Messages":
        """Streams end to end. Those of a fixed length must each hold a multiple of 8 messages, but for the last."""
        widths, count = parts[0].widths, sum(map(len, parts))
        if parts[0].lengths is None:
            return cls(np.concatenate([part.stream for part in parts]), widths, count)
        bits = np.concatenate([np.unpackbits(part.stream, count=part.sizes.sum()) for part in parts])
        return cls(np.packbits(bits), widths, count, np.concatenate([part.sizes for part in parts]))

    def __len__(self) -> int:
        return self.count

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The bits of each message."""
        return np.full(self.count, sum(self.widths)) if self.lengths is None else self.lengths

    def _padded(self, rows: slice) -> np.ndarray:
        sizes, longest = self.sizes[rows], sum(self.widths)
        start, total = int(self.sizes[: rows.indices(self.count)[0]].sum()), int(sizes.sum())
        bits = np.unpackbits(self.stream[start // 8 : -(-(start + total) // 8)])[start % 8 : start % 8 + total]
        if self.lengths is None:
            return bits.reshape(-1, longest)
        padded = np.zeros((len(sizes), longest), np.uint8)
        padded[np.arange(longest) < sizes[:, None]] = bits
        return padded

    def bits(self, rows: slice = slice(None)) -> np.ndarray:
        """A row for each message. One that may stop early is filled up with zeros, and followed by its length."""
        if self.lengths is None:
            return self._padded(rows)
        digits = self.lengths[rows, None] >> np.arange(sum(self.widths).bit_length())[::-1] & 1
        return np.hstack([self._padded(rows), digits.astype(np.uint8)])

    def __getitem__(self, rows: slice) -> np.ndarray:
        bits = self._padded(rows)
        fields = np.empty((len(bits), len(self.widths)), np.int64)
        for width, size, columns, places in _runs(self.widths):
            padded = np.zeros((fields[:, columns].size, 8 * size), np.uint8)
            padded[:, -width:] = bits[:, places].reshape(-1, width)
            fields[:, columns] = np.packbits(padded).view(f">u{size}").reshape(len(bits), -1)
        if self.lengths is not None:
            fields[np.cumsum(self.widths) > self.lengths[rows, None]] = UNSENT
        return fields


def linkage(sent: np.ndarray, again: np.ndarray) -> float:
    """How often the nearest row of a second encoding, in bits or numbers, is the same image's. Ties are shared out."""
    if np.array_equal(sent, again):
        return float(identities(sent).max() + 1) / len(sent)
    found, blocks = 0.0, range(0, sent.shape[1], 4096)
    for start in range(0, len(sent), 1024):
        rows = sent[start : start + 1024]
        parts = ([each[:, at : at + 4096].astype(np.float64) for each in (rows, again)] for at in blocks)
        agreement = functools.reduce(np.add, (2 * ours @ theirs.T - np.square(theirs).sum(1) for ours, theirs in parts))
        nearest = agreement == agreement.max(1, keepdims=True)
        found += (nearest.diagonal(start) / nearest.sum(1)).sum()
    return float(found) / len(sent)


def identities(rows: np.ndarray) -> np.ndarray:
    """A number for each row, the same for equal rows and counting from 0."""
    digests = [hashlib.blake2b(row.tobytes(), digest_size=16).hexdigest() for row in rows]
    return np.unique(digests, return_inverse=True)[1]
