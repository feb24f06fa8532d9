"""A cheap attacker for short messages."""

import functools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.attackers.base import Attacker, pixels
from equalbits.attackers.decoders import WIDEST
from equalbits.models.layers import perceptron
from equalbits.train import Recipe
from equalbits.train.device import infer


@functools.lru_cache(maxsize=8)
def principal_components(images: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Mean (pixels), leading axes (count, pixels) and their SDs. Kept, since every arm's attacker has these images."""
    if images[0].numel() > 4096:  # too many pixels for their covariance
        images = images[:: -(-len(images) // 2048)]
    chunks = images.split(2048)
    mean = torch.stack([pixels(chunk).flatten(1).sum(0) for chunk in chunks]).sum(0) / len(images)
    centred = (pixels(chunk).flatten(1) - mean for chunk in chunks)
    if len(chunks) == 1:  # with fewer images than pixels, the covariance is the long way round
        _, singular, axes = torch.linalg.svd(next(centred).cpu(), full_matrices=False)
        squares, axes = singular[:count].square(), axes[:count]
    else:
        squares, axes = torch.linalg.eigh(functools.reduce(torch.add, (rows.T @ rows for rows in centred)).cpu())
        squares, axes = squares.flip(0)[:count], axes.flip(1).T[:count]
    return mean, axes.to(mean.device).contiguous(), (squares.clamp(min=0) / len(images)).sqrt().to(mean.device)


class MLP(Attacker):
    """Two hidden layers of 512 predict the leading principal components of the attacker's own images. It is far
    cheaper than a convolutional decoder, and as strong only on short messages."""

    recipe = Recipe("adamw", epochs=12, rate=2e-3, decay=0.05, batch=512)
    capturable = True
    cost = 0.7e6

    def __init__(self, shape: tuple[int, ...], components: int = 256) -> None:
        super().__init__(shape)
        step = math.ceil(math.sqrt(math.prod(shape) / WIDEST)) if len(shape) == 3 else 1
        pooled = (shape[0], *(-(-side // step) for side in shape[1:]))  # a larger map would take gigabytes
        self.count, self.layers = components, perceptron(math.prod(pooled), 512, components, nn.GELU)
        if step > 1:
            self.layers.insert(0, nn.AvgPool2d(step, ceil_mode=True))

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        self.mean, axes, spread = principal_components(images, self.count)
        missing = self.count - len(axes)
        self.axes, self.spread = functional.pad(axes, (0, 0, 0, missing)), functional.pad(spread, (0, missing))

    def forward(self, messages: Tensor) -> Tensor:
        return (self.layers(messages) * self.spread @ self.axes + self.mean).view(-1, 3, *self.size)

    def targets(self, images: Tensor) -> Tensor:
        """Each image's components, then the squared error that they leave. Training never has to draw a pixel."""

        def project(chunk: Tensor) -> Tensor:
            centred = pixels(chunk).flatten(1) - self.mean
            inside = centred @ self.axes.T
            return torch.cat([inside, (centred.square().sum(1) - inside.square().sum(1)).clamp(min=0)[:, None]], 1)

        return infer(project, images, chunk=512)

    def errors(self, messages: Tensor, targets: Tensor) -> Tensor:
        inside = (self.layers(messages).float() * self.spread - targets[:, :-1]).square().sum(1)
        return (inside + targets[:, -1]) / len(self.mean)
