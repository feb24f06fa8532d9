"""Building blocks. `Conv` and `Norm` compute what the stock layers compute, with less arithmetic."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

# Winograd's F(4, 3) at the points 0, ±1, ±2 and ∞: four outputs of a three-tap filter from six products.
TILE = [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0]]
TILE += [[0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]]
FILTER = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # in 24ths
OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


@functools.cache
def _transforms(side: int, scale: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Winograd's three transforms for whole rows of `side` outputs, with padding and upsampling folded in."""
    tiles = side // 4
    enter, leave = torch.zeros(6, tiles, side + 2, dtype=dtype), torch.zeros(side, 6, tiles, dtype=dtype)
    for tile in range(tiles):
        enter[:, tile, 4 * tile : 4 * tile + 6] = torch.tensor(TILE)
        leave[4 * tile : 4 * tile + 4, :, tile] = torch.tensor(OUTPUT)
    enter = enter[..., 1:-1].unflatten(2, (-1, scale)).sum(3)
    used = enter.flatten(1).any(1)  # repeated pixels cancel at the point −1, which leaves five products of six
    taps = torch.tensor(FILTER, dtype=dtype)[used] / 24
    return enter[used].flatten(0, 1), torch.kron(taps, taps), leave[:, used].flatten(1)


def winograd(x: Tensor, weight: Tensor, scale: int) -> Tensor:
    """Nearest upsampling by `scale` and a padded 3×3 convolution of square maps, as five matrix products."""
    count, channels, size, _ = x.shape
    side = size * scale
    enter, taps, leave = _transforms(side, scale, x.dtype)
    points = len(enter) // (side // 4)
    filters = (taps @ weight.transpose(2, 3).reshape(-1, 9).T).view(points**2, -1, channels)
    x = enter.expand(size, -1, -1).bmm(x.permute(2, 3, 0, 1).reshape(size, size, -1))
    x = enter.expand(points, -1, -1).bmm(x.view(size, points, -1).transpose(0, 1))
    x = x.view(points**2, -1, channels).bmm(filters.mT)
    x = leave.expand(points, -1, -1).bmm(x.view(points, len(enter), -1))
    x = leave.expand(side, -1, -1).bmm(x.view(points, side, -1).transpose(0, 1).reshape(side, len(enter), -1))
    return x.view(side, side, count, -1).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


class Conv(nn.Conv2d):
    """A padded 3×3 convolution without bias, after nearest 2× upsampling if asked."""

    def __init__(self, inputs: int, outputs: int, upsample: bool = False) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)
        self.scale = 2 if upsample else 1

    def forward(self, x: Tensor) -> Tensor:
        side = x.shape[-1] * self.scale
        # Winograd's transforms are repaid only by many images, many channels and small maps, and need float32.
        wide = min(self.in_channels, self.out_channels) >= max(64, 4 * side)
        if x.is_cpu and wide and len(x) >= 32 and side % 4 == 0 and not torch.is_autocast_enabled("cpu"):
            return winograd(x, self.weight, self.scale)
        if self.scale == 1:
            return super().forward(x)
        # An input pixel fills a 2×2 block, so it meets the sum of four shifted copies of the filter.
        folded = 4 * functional.avg_pool2d(functional.pad(self.weight.flip(2, 3), (1, 1, 1, 1)), 2, stride=1)
        return functional.conv_transpose2d(x, folded.transpose(0, 1), stride=2, padding=1)


class Norm(nn.BatchNorm2d):
    """BatchNorm. With `counts` set, it trains as if row i stood in the batch counts[i] times."""

    counts: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.counts is None or not self.training:
            return super().forward(x)
        assert self.running_mean is not None and self.running_var is not None and self.momentum is not None
        share = (self.counts / self.counts.sum())[:, None]
        mean = (x.float().mean((2, 3)) * share).sum(0)
        centred = x - mean[:, None, None]
        variance = (centred.square().mean((2, 3)) * share).sum(0)
        values = self.counts.sum() * x[0, 0].numel()
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * values / (values - 1), self.momentum)
        gain = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias[:, None, None], centred, gain[:, None, None])


class Average(nn.Module):
    """Global average pooling. Adaptive pooling's backward pass is not deterministic on CUDA."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


def block(convolution: nn.Conv2d) -> nn.Sequential:
    """A convolution, BatchNorm and ReLU."""
    return nn.Sequential(convolution, Norm(convolution.out_channels), nn.ReLU(inplace=True))


def perceptron(inputs: int, hidden: int, outputs: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """An MLP with two hidden layers."""
    first, second, last = nn.Linear(inputs, hidden), nn.Linear(hidden, hidden), nn.Linear(hidden, outputs)
    return nn.Sequential(nn.Flatten(), first, activation(), second, activation(), last)


@torch.no_grad()
def macs(function: Callable[[Tensor], Any], one: Tensor) -> int:
    """Multiply-accumulates in the convolutions and matrix products of one input."""
    with FlopCounterMode(display=False) as counter:
        function(one)
    return counter.get_total_flops() // 2
