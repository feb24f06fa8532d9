"""The image network, cut into client and tail, and the augmentation it trains on."""

import hashlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.data import Split
from equalbits.device import place, resident
from equalbits.layers import Average, Chain, Conv, Norm, Pool, block
from equalbits.train import Course, Job, Recipe, seeded

WIDTHS = (3, 32, 64, 128)
PADDING = 4


class Standardise(nn.Module):
    """uint8 images (n, 32, 32, 3) to standardised maps (n, 3, 32, 32)."""

    def __init__(self) -> None:
        super().__init__()
        self.mean, self.sd = nn.Buffer(torch.zeros(3)), nn.Buffer(torch.ones(3))

    def fit(self, images: np.ndarray) -> None:
        counts = np.stack([np.bincount(images[..., channel].ravel(), minlength=256) for channel in range(3)])
        shares, levels = counts / counts[0].sum(), np.arange(256) / 255
        mean = shares @ levels
        sd = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
        self.mean.copy_(torch.from_numpy(mean))
        self.sd.copy_(torch.from_numpy(np.where(sd > 0, sd, 1)))

    def forward(self, images: Tensor) -> Tensor:
        return ((images / 255 - self.mean) / self.sd).permute(0, 3, 1, 2)


class Residual(Chain):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def stage(inputs: int, width: int, residual: bool) -> nn.Sequential:
    first = block(Conv(inputs, width))
    inner = [block(Conv(width, width))] if residual else []
    second = (Residual if residual else nn.Sequential)(*inner, Conv(width, width), Norm(width))
    # ReLU commutes with max pooling, and after it has a quarter of the values to visit.
    return Chain(first, second, Pool(), nn.ReLU())


class Network(nn.Module):
    """Three stages and a classifier. The client is the first `cut` stages and the tail is the rest."""

    def __init__(self, classes: int, cut: int = 2, residual: bool = False) -> None:
        super().__init__()
        stages = [stage(WIDTHS[index], WIDTHS[index + 1], residual) for index in range(3)]
        self.client = nn.Sequential(Standardise(), *stages[:cut])
        self.tail = nn.Sequential(*stages[cut:], Average(), nn.Linear(WIDTHS[-1], classes))
        self.classes, self.shape = classes, (WIDTHS[cut], 32 >> cut, 32 >> cut)

    def forward(self, images: Tensor) -> Tensor:
        return self.tail(self.client(images))

    def embed(self, images: Tensor) -> Tensor:
        """The pooled features that the classifier reads."""
        return self.tail[:-1](self.client(images))


def augmented(split: Split, mirror: bool = True) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """A feed of random crops of the black-padded images, with `mirror` mirrored half the time, and their labels."""
    assert split.labels is not None
    padded = functional.pad(resident(split.images), (0, 0, PADDING, PADDING, PADDING, PADDING))
    labels, span, shifts = resident(split.labels), resident(torch.arange(32)), 2 * PADDING + 1

    def feed(rows: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        noise = noise[:, None]
        top, left, mirrored = noise % shifts, noise // shifts % shifts, noise // shifts**2 % 2 == 1
        down, across = top + span, left + torch.where(mirrored & mirror, 31 - span, span)
        return padded[rows[:, None, None], down[:, :, None], across[:, None, :]], labels[rows]

    return feed


def course(name: str, build: Callable[[], Network], task: Split, epochs: int, seed: int, mirror: bool = True) -> Course:
    """A new network and the published recipe for it."""
    with seeded(seed, name):
        network = build()
    standardise = network.client[0]
    assert isinstance(standardise, Standardise)
    standardise.fit(task.images)

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(network(images), labels)

    recipe = Recipe("sgd", epochs, rate=0.05, decay=5e-4, warm_up=2)
    return Course(
        name, len(task.images), augmented(task, mirror), [Job(name, place(network), recipe, loss, compiled=True)]
    )


def fingerprint(module: nn.Module) -> str:
    """SHA-256 of a module's weights and buffers."""
    return hashlib.sha256(b"".join(value.cpu().numpy().tobytes() for value in module.state_dict().values())).hexdigest()
