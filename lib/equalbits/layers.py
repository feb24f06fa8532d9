"""Building blocks. They compute what the stock layers compute, with less arithmetic."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

FEWEST = 8  # images; fewer do not repay the transform of a convolution's filters


class Conv(nn.Conv2d):
    """A padded 3×3 convolution, after nearest 2× upsampling if asked."""

    def __init__(self, inputs: int, outputs: int, upsample: bool = False, bias: bool = False) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=bias)
        self.scale = 2 if upsample else 1

    def forward(self, x: Tensor) -> Tensor:
        if self.scale == 1:
            return super().forward(x)
        # An input pixel fills a 2×2 block, so it meets the sum of four shifted copies of the filter.
        folded = 4 * functional.avg_pool2d(functional.pad(self.weight.flip(2, 3), (1, 1, 1, 1)), 2, stride=1)
        return functional.conv_transpose2d(x, folded.transpose(0, 1), self.bias, stride=2, padding=1)


class Norm(nn.BatchNorm2d):
    """BatchNorm. With `counts` set, it trains as if row i stood in the batch counts[i] times."""

    counts: Tensor | None = None

    def gain_and_shift(self, moments: Tensor, area: int) -> tuple[Tensor, Tensor]:
        """For maps of this area, given each one's mean and mean square (n, 2, channels)."""
        mean, variance = self.running_mean, self.running_var
        assert mean is not None and variance is not None and self.momentum is not None
        if self.training:
            counts = torch.ones_like(moments[:, 0, 0]) if self.counts is None else self.counts
            first, second = (moments * (counts / counts.sum())[:, None, None]).sum(0)
            spread, values = (second - first.square()).clamp(min=0), counts.sum() * area
            mean.lerp_(first.detach(), self.momentum)
            variance.lerp_(spread.detach() * values / (values - 1), self.momentum)
            mean, variance = first, spread
        gain = self.weight * (variance + self.eps).rsqrt()
        return gain, self.bias - gain * mean

    def forward(self, x: Tensor) -> Tensor:
        if self.counts is None or not self.training:
            return super().forward(x)
        moments = torch.stack([x.float().mean((2, 3)), x.float().square().mean((2, 3))], 1)
        gain, shift = self.gain_and_shift(moments, x[0, 0].numel())
        return torch.addcmul(shift[:, None, None], x, gain[:, None, None])


def _hooked(layer: nn.Module) -> bool:
    return bool(layer._forward_pre_hooks or layer._forward_hooks)


def unnested(layers: nn.Sequential) -> Iterator[Any]:
    for layer in layers:
        yield from unnested(layer) if type(layer) is nn.Sequential and not _hooked(layer) else [layer]


class Chain(nn.Sequential):
    """Layers in order. On a CPU in float32, its convolutions and poolings absorb the BatchNorm and ReLU before them."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu") or len(x) < FEWEST:
            return super().forward(x)
        from equalbits.fused import Pending  # a GPU has no use for Numba

        now = Pending(x)
        for layer in unnested(self):
            side = now.maps.shape[-1] if now.maps.ndim == 4 and now.maps.shape[2] == now.maps.shape[3] else 1
            kind = None if _hooked(layer) else type(layer)  # a hook must see its layer run
            if kind is Conv and side * layer.scale % 4 == 0:
                now = now.convolve(layer.weight, layer.scale)
                now.shift = layer.bias
            elif kind is Norm and now.moments is not None and now.shift is None and now.floor < 0:
                now.gain, now.shift = layer.gain_and_shift(now.moments, side**2)
            elif kind is nn.ReLU:
                now.floor = 0
            elif kind is Pool and side % 2 == 0:
                now = now.pool()
            else:
                now = Pending(layer(now.value()))
        return now.value()


class Pool(nn.MaxPool2d):
    def __init__(self) -> None:
        super().__init__(2)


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
