"""Building blocks, all made of PyTorch's own operations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode


def conv(inputs: int, outputs: int, bias: bool = False) -> nn.Conv2d:
    """A padded 3×3 convolution."""
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)


class UpConv(nn.Conv2d):
    """Nearest 2× upsampling and then a padded 3×3 convolution, as one transposed convolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # An input pixel fills a 2×2 block, so it meets the sum of four shifted copies of the filter.
        folded = 4 * functional.avg_pool2d(functional.pad(self.weight.flip(2, 3), (1, 1, 1, 1)), 2, stride=1)
        return functional.conv_transpose2d(x, folded.transpose(0, 1), stride=2, padding=1)


def gain_and_shift(norm: Any, moments: Tensor, area: int) -> tuple[Tensor, Tensor]:
    """What a BatchNorm does to maps of this area, given each one's mean and mean square (n, 2, channels)."""
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        counts = torch.ones_like(moments[:, 0, 0]) if getattr(norm, "counts", None) is None else norm.counts
        first, second = (moments * (counts / counts.sum())[:, None, None]).sum(0)
        spread, values = (second - first.square()).clamp(min=0), counts.sum() * area
        mean.lerp_(first.detach(), norm.momentum)
        variance.lerp_(spread.detach() * values / (values - 1), norm.momentum)
        mean, variance = first, spread
    gain = norm.weight * (variance + norm.eps).rsqrt()
    return gain, norm.bias - gain * mean


class WeightedNorm(nn.BatchNorm2d):
    """BatchNorm. With `counts` set, it trains as if row i stood in the batch counts[i] times."""

    counts: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.counts is None or not self.training:
            return super().forward(x)
        moments = torch.stack([x.float().mean((2, 3)), x.float().square().mean((2, 3))], 1)
        gain, shift = gain_and_shift(self, moments, x[0, 0].numel())
        return torch.addcmul(shift[:, None, None], x, gain[:, None, None])


class Average(nn.Module):
    """Global average pooling."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


def shrink(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Average pooling to a size. The adaptive kind is for uneven cells only: its gradient on CUDA varies by run."""
    (down, left_over), (across, remainder) = (divmod(old, new) for old, new in zip(maps.shape[2:], size, strict=True))
    if left_over or remainder:
        return functional.adaptive_avg_pool2d(maps, (size[0], size[1]))
    return functional.avg_pool2d(maps, (down, across))


def narrowed(messages: Tensor, most: int) -> Tensor:
    """Float rows of about `most` values or fewer. A larger map is averaged over cells, and anything else over runs."""
    rows = messages.float()
    if rows.ndim == 4 and rows[0].numel() > most:
        rows = functional.avg_pool2d(rows, math.ceil(math.sqrt(rows[0].numel() / most)), ceil_mode=True)
    rows = rows.flatten(1)
    return functional.avg_pool1d(rows, rows.shape[1] // most, ceil_mode=True) if rows.shape[1] >= 2 * most else rows


def block(convolution: nn.Conv2d, norm: type[nn.BatchNorm2d] = nn.BatchNorm2d) -> nn.Sequential:
    """A convolution, BatchNorm and ReLU."""
    return nn.Sequential(convolution, norm(convolution.out_channels), nn.ReLU(inplace=True))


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


@torch.no_grad()
def outline(model: nn.Module, one: Tensor) -> list[dict[str, Any]]:
    """A row for each layer that has weights or changes the shape, in the order that one input meets them."""
    met: list[tuple[nn.Module, Tensor, Tensor]] = []
    leaves = (layer for layer in model.modules() if not list(layer.children()))
    hooks = [leaf.register_forward_hook(lambda layer, x, y: met.append((layer, x[0], y))) for leaf in leaves]
    model(one)
    for hook in hooks:
        hook.remove()
    return [
        {
            "layer": type(layer).__name__,
            "output": "×".join(map(str, y.shape[1:])),
            "weights": weights,
            "MACs": macs(layer, x),
        }
        for layer, x, y in met
        if isinstance(y, Tensor)
        if (weights := sum(weight.numel() for weight in layer.parameters())) or x.shape != y.shape
    ]
