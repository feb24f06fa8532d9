"""The CPU kernels as differentiable operations on maps whose BatchNorm and ReLU are still to be applied."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from equalbits.models import kernels


def _call(kernel: Callable[..., None], *arguments: Tensor | int) -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # Numba, on starting, sets OpenMP to every core
        torch.set_num_threads(threads)
    kernel(threads, *(a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments))


def _widen(tensor: Tensor, rows: int = 1) -> Tensor:
    """Zeros after the last channel up to a whole vector, and after the last row up to a multiple of `rows`."""
    missing = [0, -tensor.shape[-1] % kernels.LANES, *[0, 0] * (tensor.ndim - 2), 0, -len(tensor) % rows]
    return functional.pad(tensor, missing) if any(missing) else tensor


def _blank_gradients(x: Tensor, wanted: bool = True) -> tuple[Tensor, Tensor]:
    return x.new_empty(len(x) * wanted, *x.shape[1:]), x.new_zeros(len(x), 2, x.shape[3])


def _of_affine(terms: Tensor) -> Tensor:
    return functional.pad(terms.sum(0), (0, 0, 0, 1))  # the floor is a constant


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, affine: Tensor, weight: Tensor, scale: int) -> tuple[Tensor, Tensor]:
        side, filters = x.shape[1] * scale, _widen(weight.permute(1, 2, 3, 0), kernels.ROWS)
        y, sums = x.new_empty(len(x), side, side, filters.shape[3]), x.new_zeros(len(x), 2, filters.shape[3])
        _call(kernels.convolve, x, affine, filters, scale, y, sums)
        context.save_for_backward(x, affine, weight, y)
        context.scale = scale
        return y, sums

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_y: Tensor, d_sums: Tensor) -> tuple[Tensor | None, ...]:
        (x, affine, weight, y), wanted = context.saved_tensors, any(context.needs_input_grad[:2])
        filters = _widen(weight.permute(0, 2, 3, 1), kernels.ROWS)
        (d_x, d_affine), terms = _blank_gradients(x, wanted), x.new_empty(torch.get_num_threads(), *filters.shape)
        _call(kernels.convolve_back, x, affine, filters, context.scale, y, d_y, d_sums, d_x, d_affine, terms)
        d_weight = terms.sum(0)[: len(weight), ..., : weight.shape[1]].permute(0, 3, 1, 2)
        return d_x if wanted else None, _of_affine(d_affine), d_weight, None


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, affine: Tensor) -> Tensor:
        y = x.new_empty(len(x), x.shape[1] // 2, x.shape[2] // 2, x.shape[3])
        _call(kernels.pool, x, affine, y, *_blank_gradients(x, wanted=False))
        context.save_for_backward(x, affine)
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_y: Tensor) -> tuple[Tensor, Tensor]:
        x, affine = context.saved_tensors
        d_x, d_affine = _blank_gradients(x)
        _call(kernels.pool, x, affine, d_y, d_x, d_affine)
        return d_x, _of_affine(d_affine)


@dataclass
class Pending:
    """Stands for max(gain · maps + shift, floor), which the next kernel works out as it reads the maps."""

    maps: Tensor  # (n, channels, side, side)
    moments: Tensor | None = None  # (n, 2, channels): each image's mean and mean square
    gain: Tensor | None = None
    shift: Tensor | None = None
    floor: float = -math.inf

    def value(self) -> Tensor:
        x = self.maps if self.gain is None else self.maps * self.gain[:, None, None]
        x = x if self.shift is None else x + self.shift[:, None, None]
        return x.relu() if self.floor == 0 else x

    def _operands(self) -> tuple[Tensor, Tensor]:
        ones = self.maps.new_ones(self.maps.shape[1])
        affine = [ones if self.gain is None else self.gain, 0 * ones if self.shift is None else self.shift]
        return _widen(self.maps.permute(0, 2, 3, 1)), _widen(torch.stack([*affine, self.floor * ones]))

    def convolve(self, weight: Tensor, scale: int) -> "Pending":
        """Nearest upsampling by 1 or 2, then a padded 3×3 convolution. The side that results is a multiple of 4."""
        if self.maps.shape[1] != weight.shape[1]:  # the kernels check no bounds
            raise ValueError(f"a convolution for {weight.shape[1]} channels was given {self.maps.shape[1]}")
        y, sums = _Convolve.apply(*self._operands(), weight, scale)
        if y.shape[3] > len(weight):
            y, sums = y[..., : len(weight)], sums[..., : len(weight)]
        return Pending(y.permute(0, 3, 1, 2), sums / y.shape[1] ** 2)

    def pool(self) -> "Pending":
        """2×2 max pooling of maps with an even side."""
        return Pending(_Pool.apply(*self._operands())[..., : self.maps.shape[1]].permute(0, 3, 1, 2))
