"""`accelerate` makes a model's convolutional stages run in our CPU kernels. Its weights and results stay the same."""

import copy
import functools
import importlib.util
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from equalbits.models.layers import UpConv, WeightedNorm, gain_and_shift

FEWEST = 8  # images; fewer do not repay the transform of a convolution's filters


def _hooked(layer: nn.Module) -> bool:
    return bool(layer._forward_pre_hooks or layer._forward_hooks)


def _kind(layer: Any) -> str | None:
    """Which of the kernels' operations a layer is, if any. A hook must see its layer run."""
    kind = None if _hooked(layer) else type(layer)
    if kind in (nn.Conv2d, UpConv):
        plain = layer.stride == layer.padding == layer.dilation == (1, 1) and layer.padding_mode == "zeros"
        return "conv" if plain and layer.kernel_size == (3, 3) and layer.groups == 1 else None
    if kind is nn.MaxPool2d:
        return "pool" if (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (2, 2, 0, 1) else None
    if kind in (nn.BatchNorm2d, WeightedNorm):
        return "norm" if layer.affine and layer.track_running_stats and layer.momentum else None
    return "relu" if kind is nn.ReLU else None


def unnested(layers: Any) -> Iterator[Any]:
    for layer in layers:
        yield from unnested(layer) if type(layer) in (nn.Sequential, Fused) and not _hooked(layer) else [layer]


class Fused(nn.Sequential):
    """Layers in order. On a CPU in float32, its convolutions and poolings absorb the BatchNorm and ReLU before them."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu") or len(x) < FEWEST:
            return super().forward(x)
        from equalbits.models.fused import Pending  # a GPU has no use for Numba

        now = Pending(x)
        for layer in unnested(self):
            side = now.maps.shape[-1] if now.maps.ndim == 4 and now.maps.shape[2] == now.maps.shape[3] else 1
            kind, scale = _kind(layer), 2 if isinstance(layer, UpConv) else 1
            if kind == "conv" and side * scale % 4 == 0:
                now = now.convolve(layer.weight, scale)
                now.shift = layer.bias
            elif kind == "norm" and now.moments is not None and now.shift is None and now.floor < 0:
                now.gain, now.shift = gain_and_shift(layer, now.moments, side**2)
            elif kind == "relu":
                now.floor = 0
            elif kind == "pool" and side % 2 == 0:
                now = now.pool()
            else:
                now = Pending(layer(now.value()))
        return now.value()


@functools.cache
def _fused(kind: type[nn.Sequential]) -> type[nn.Sequential]:
    return Fused if kind is nn.Sequential else type(kind.__name__, (kind, Fused), {})


def accelerate[Module: nn.Module](model: Module) -> Module:
    """Fuse each `nn.Sequential` of 3×3 convolutions, in place. It can then be neither traced nor differentiated twice.

    Without Numba, this does nothing.
    """
    for part in model.modules() if importlib.util.find_spec("numba") else ():
        if isinstance(part, nn.Sequential) and not isinstance(part, Fused) and "conv" in map(_kind, unnested(part)):
            part.__class__ = _fused(type(part))  # type: ignore[arg-type]
    return model


def stock[Module: nn.Module](model: Module) -> Module:
    """A copy of a model with PyTorch's own layers again."""
    for part in (model := copy.deepcopy(model)).modules():
        if isinstance(part, Fused):
            part.__class__ = type(part).__bases__[0]
    return model
