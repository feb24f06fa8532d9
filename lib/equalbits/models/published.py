"""The published network, and the augmentation that it and the arms train on."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.datasets.images import SMALL, Size
from equalbits.datasets.splits import Split
from equalbits.models.layers import Average, block, conv
from equalbits.models.split import SplitModel
from equalbits.train import Loader
from equalbits.train.device import resident

WIDTHS = (3, 32, 64, 128)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def stage(inputs: int, width: int, residual: bool) -> nn.Sequential:
    first = block(conv(inputs, width))
    inner = [block(conv(width, width))] if residual else []
    second = (Residual if residual else nn.Sequential)(*inner, conv(width, width), nn.BatchNorm2d(width))
    # ReLU commutes with max pooling, and after it has a quarter of the values to visit.
    return nn.Sequential(first, second, nn.MaxPool2d(2), nn.ReLU())


def network(classes: int, cut: int = 2, residual: bool = False, size: Size = SMALL) -> SplitModel:
    """Three stages and a classifier. The client is the first `cut` stages and the tail is the rest."""
    stages = [stage(inputs, width, residual) for inputs, width in itertools.pairwise(WIDTHS)]
    return SplitModel([*stages[:cut]], [*stages[cut:], Average(), nn.Linear(WIDTHS[-1], classes)], size)


def augmented(name: str, split: Split, mirror: bool) -> Loader:
    """Images and labels. An image is shifted by up to an eighth of its side into black, and may be mirrored."""
    assert split.labels is not None
    count, height, width, _ = split.images.shape
    margin, labels = min(height, width) // 8, resident(split.labels)
    images, shifts = resident(split.images), 2 * margin + 1
    rows, columns = resident(torch.arange(height)), resident(torch.arange(width))

    def batch(picked: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        noise = noise[:, None]
        top, left, mirrored = noise % shifts, noise // shifts % shifts, noise // shifts**2 % 2 == 1
        down, across = top + rows, left + torch.where(mirrored & mirror, width - 1 - columns, columns)
        padded = functional.pad(images[picked], (0, 0, *[margin] * 4))
        each = torch.arange(len(picked), device=picked.device)
        return padded[each[:, None, None], down[:, :, None], across[:, None, :]], labels[picked]

    return Loader(name, count, batch)
