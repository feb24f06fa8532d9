"""From real numbers to fields and back."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

FLOAT = 32  # the depth at which a value is sent as it is


class Cells(nn.Module):
    """For each slot, 2^depth equally likely cells, closed on the right so that a ReLU's zeros stay together."""

    def __init__(self, slots: int, depth: int) -> None:
        super().__init__()
        if not 1 <= depth <= 16:
            raise ValueError(f"quantile cells take a depth of 1 to 16 bits, not {depth}")
        self.edges = nn.Buffer(torch.zeros(slots, 2**depth - 1))
        self.levels = nn.Buffer(torch.zeros(slots, 2**depth))

    def fit(self, slots: Iterable[Tensor]) -> None:
        count = self.levels.shape[1]
        for slot, sample in enumerate(slots):
            values = np.sort(sample.cpu().numpy().ravel()).astype(np.float64) if sample.numel() else np.zeros(1)
            # numpy.quantile's default method, which is itself slow for 65,535 quantiles
            bounds = np.interp(np.linspace(0, len(values) - 1, count + 1), np.arange(len(values)), values)
            edges = bounds[1:-1].astype(np.float32)
            ends = np.r_[0, np.searchsorted(values, edges, side="right"), len(values)]
            sizes, sums = np.diff(ends), np.diff(np.r_[0, values.cumsum()][ends])
            levels = np.where(sizes, sums / sizes.clip(1), (bounds[:-1] + bounds[1:]) / 2)
            self.edges[slot], self.levels[slot] = torch.from_numpy(edges), torch.from_numpy(levels).float()

    def encode(self, values: Tensor) -> Tensor:
        """Values (n, slots, ...) to the numbers of their cells."""
        by_slot = values.float().transpose(0, 1)
        rows, count = by_slot.flatten(1), self.levels.shape[1]
        cells = torch.zeros_like(rows, dtype=torch.long)
        for step in (count >> halvings for halvings in range(1, count.bit_length())):  # ONNX has no searchsorted
            cells = cells + step * (rows > self.edges.gather(1, cells + (step - 1)))
        return cells.reshape(by_slot.shape).transpose(0, 1)

    def decode(self, cells: Tensor) -> Tensor:
        by_slot = cells.transpose(0, 1)
        return self.levels.gather(1, by_slot.flatten(1)).view(by_slot.shape).transpose(0, 1)


def to_level(values: Tensor, depth: int) -> Tensor:
    """The index of the nearest of 2^depth evenly spaced levels in [−1, 1], halves going to the even one."""
    if depth == FLOAT and torch.compiler.is_exporting():  # ONNX cannot take a float's bits, so it hands over the float
        return values
    if depth == FLOAT:
        return values.float().contiguous().view(torch.int32).long() & 0xFFFFFFFF
    return ((values.float() + 1) / 2 * (2**depth - 1)).round().long()


def from_level(index: Tensor, depth: int) -> Tensor:
    if depth == FLOAT:
        return index if index.is_floating_point() else index.int().view(torch.float32)
    return index / (2**depth - 1) * 2 - 1


def straight_through(values: Tensor, depth: int) -> Tensor:
    """The nearest levels, with the gradient of the values themselves."""
    return from_level(to_level(values.detach(), depth), depth) + (values - values.detach())
