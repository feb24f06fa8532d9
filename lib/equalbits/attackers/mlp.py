"""A cheap attacker for short messages."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.attackers.base import Attacker, pixels
from equalbits.attackers.decoders import WIDEST
from equalbits.models.layers import narrowed, perceptron
from equalbits.train import Recipe
from equalbits.train.device import infer


def _of_large(images: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Principal components from the images' inner products, a few thousand pixels at a time."""
    blocks = images.permute(0, 3, 1, 2).flatten(1).split(8192, 1)
    means = [(block / 255).mean(0) for block in blocks]

    def centred() -> Iterator[Tensor]:
        return (block / 255 - mean for block, mean in zip(blocks, means, strict=True))

    squares, mixes = torch.linalg.eigh(
        functools.reduce(torch.add, (rows @ rows.T for rows in centred())).cpu().double()
    )
    kept = min(count, int((squares > 1e-6 * squares[-1]).sum()))
    squares, mixes = (each.flip(-1)[..., :kept].float().to(images.device) for each in (squares, mixes))
    axes = torch.cat([(mixes / squares.sqrt()).T @ rows for rows in centred()], 1)
    return torch.cat(means), axes, (squares / len(images)).sqrt()


@functools.lru_cache(maxsize=8)
def principal_components(images: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Mean (pixels), leading axes (count, pixels) and their SDs. Kept, since every arm's attacker has these images."""
    if images[0].numel() > 4096:  # too many pixels for their covariance
        return _of_large(images[:: -(-len(images) // 2048)], count)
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
        self.most = WIDEST if len(shape) == 3 else 8 * WIDEST  # more would take gigabytes
        inputs = narrowed(torch.zeros(1, *shape), self.most).shape[1]
        self.count, self.layers = components, perceptron(inputs, 512, components, nn.GELU)

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        self.mean, axes, spread = principal_components(images, self.count)
        missing = self.count - len(axes)
        self.axes, self.spread = functional.pad(axes, (0, 0, 0, missing)), functional.pad(spread, (0, missing))

    def _components(self, messages: Tensor) -> Tensor:
        return self.layers(narrowed(messages, self.most)).float() * self.spread

    def forward(self, messages: Tensor) -> Tensor:
        return (self._components(messages) @ self.axes + self.mean).view(-1, 3, *self.size)

    def targets(self, images: Tensor) -> Tensor:
        """Each image's components, then the squared error that they leave. Training never has to draw a pixel."""

        def project(chunk: Tensor) -> Tensor:
            centred = pixels(chunk).flatten(1) - self.mean
            inside = centred @ self.axes.T
            return torch.cat([inside, (centred.square().sum(1) - inside.square().sum(1)).clamp(min=0)[:, None]], 1)

        return infer(project, images, chunk=512)

    def errors(self, messages: Tensor, targets: Tensor) -> Tensor:
        inside = (self._components(messages) - targets[:, :-1]).square().sum(1)
        return (inside + targets[:, -1]) / len(self.mean)
