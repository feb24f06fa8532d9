"""Models that redraw an image from its message. Subclass `Attacker` to add one."""

import functools
import itertools
import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.device import infer
from equalbits.images import from_bytes
from equalbits.layers import Chain, Conv, Norm, block, perceptron
from equalbits.train import Recipe

PIXELS = 3 * 32 * 32
WIDEST = 8192  # values; a longer vector is narrowed first, or a decoder's entry would take gigabytes
FEW = 64  # distinct messages; up to here it is cheaper to decode each once than to decode the batch


def pixels(images: Tensor) -> Tensor:
    """uint8 images (n, 32, 32, 3) as floats (n, 3, 32, 32) in [0, 1]."""
    return images.permute(0, 3, 1, 2) / 255


class Attacker(nn.Module):
    """`forward` takes z-scored messages (n, *shape) and returns images (n, 3, 32, 32) in [0, 1]."""

    recipe = Recipe("adam", epochs=20, rate=1e-3, select_every=2)
    capturable = False  # as for codecs
    compiled = False
    reads_bits = False  # set it to get each message's bits (n, bits) as they were sent
    cost = 5e6  # rough multiply-accumulates an image, used only to estimate the time left

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()

    @classmethod
    def cost_at(cls, bits: int) -> float:
        return cls.cost

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        """Look at the training messages and at the attacker's own images, uint8 (n, 32, 32, 3), before training."""

    def targets(self, images: Tensor) -> Tensor:
        """uint8 images in the form that `errors` compares with. It is computed once."""
        return images

    def errors(self, messages: Tensor, targets: Tensor) -> Tensor:
        """The pixel MSE of each image."""
        return (self(messages).float() - pixels(targets)).square().mean((1, 2, 3))


class Entry(nn.Module):
    """A decoder's entry layer and first convolution. No activation parts them, so they are one map of few inputs."""

    def __init__(self, shape: tuple[int, ...], side: int | None, width: int, outputs: int) -> None:
        super().__init__()
        self.side, self.lift = side, nn.Conv2d(shape[0], width, 1) if side else nn.Linear(math.prod(shape), width * 16)
        self.conv = Chain(Conv(width, outputs))

    def forward(self, messages: Tensor) -> Tensor:
        weight = torch.cat([self.lift.weight.flatten(1), cast(Tensor, self.lift.bias)[:, None]], 1)
        inputs = functional.interpolate(messages, self.side) if self.side else messages.flatten(1)
        inputs = torch.cat([inputs, torch.ones_like(inputs[:, :1])], 1)
        if self.side:
            return functional.conv2d(inputs, torch.einsum("omhw,mi->oihw", self.conv[0].weight, weight), padding=1)
        if len(inputs) <= inputs.shape[1]:
            return self.conv((inputs @ weight.T).unflatten(1, (-1, 4, 4)))
        return torch.einsum("ni,ichw->nchw", inputs, self.conv(weight.T.unflatten(1, (-1, 4, 4))))


class DecoderS(Attacker):
    """Convolutional stages at 4, 8, 16 and 32 pixels a side. A larger map joins at the stage of its own size."""

    widths = (256, 128, 64, 32)
    capturable = compiled = True
    cost = 55e6

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        side = shape[1] if len(shape) == 3 and shape[1] == shape[2] else 1
        first = {8: 1, 16: 2, 32: 3}.get(side, 0)
        width, outputs = self.widths[max(first - 1, 0)], self.widths[first]
        joins = max(side, 4) if first or side in (2, 4) else None
        narrow = [nn.Flatten(), nn.Linear(math.prod(shape), 256)] if not joins and math.prod(shape) > WIDEST else []
        layers = [
            *narrow,
            Entry((256,) if narrow else shape, joins, width, outputs),
            Norm(outputs),
            nn.ReLU(),
            block(Conv(outputs, outputs)),
        ]
        for inputs, outputs in itertools.pairwise(self.widths[first:]):
            layers += [block(Conv(inputs, outputs, upsample=True)), block(Conv(outputs, outputs))]
        self.layers = Chain(*layers, Conv(outputs, 3, bias=True))
        self.distinct: Tensor | None = None

    @classmethod
    def cost_at(cls, bits: int) -> float:
        return cls.cost * 2**bits / cls.recipe.batch if 2**bits <= FEW else cls.cost

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        if messages[0].numel() <= 256 and all(
            len(rows.cpu().unique(dim=0)) <= FEW for rows in (messages[: 4 * FEW], messages)
        ):
            self.distinct = messages.cpu().unique(dim=0).to(messages.device)

    def forward(self, messages: Tensor) -> Tensor:
        if self.distinct is None:
            return self.layers(messages).float().sigmoid()
        which = (messages.flatten(1)[:, None] == self.distinct.flatten(1)).all(2).float()
        if not self.training and not which.any(1).all():  # a message that never came up in training
            return self.layers(messages).float().sigmoid()
        for layer in self.modules():
            if isinstance(layer, Norm):
                layer.counts = which.sum(0)
        return (which @ self.layers(self.distinct).flatten(1)).view(-1, 3, 32, 32).float().sigmoid()


class DecoderL(DecoderS):
    widths = (512, 256, 128, 64)
    cost = 160e6


@functools.lru_cache(maxsize=8)
def principal_components(images: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Mean (pixels), leading axes (count, pixels) and their SDs. Kept, since every arm's attacker has these images."""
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
    """Predicts the leading principal components of the attacker's own images. Strong only on short messages."""

    recipe = Recipe("adamw", epochs=12, rate=2e-3, decay=0.05, batch=512)
    capturable = True
    cost = 0.7e6

    def __init__(self, shape: tuple[int, ...], components: int = 256) -> None:
        super().__init__(shape)
        self.count, self.layers = components, perceptron(math.prod(shape), 512, components, nn.GELU)

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        self.mean, axes, spread = principal_components(images, self.count)
        missing = self.count - len(axes)
        self.axes, self.spread = functional.pad(axes, (0, 0, 0, missing)), functional.pad(spread, (0, missing))

    def forward(self, messages: Tensor) -> Tensor:
        return (self.layers(messages) * self.spread @ self.axes + self.mean).view(-1, 3, 32, 32)

    def targets(self, images: Tensor) -> Tensor:
        """Each image's components, then the squared error that they leave. Training never has to draw a pixel."""

        def project(chunk: Tensor) -> Tensor:
            centred = pixels(chunk).flatten(1) - self.mean
            inside = centred @ self.axes.T
            return torch.cat([inside, (centred.square().sum(1) - inside.square().sum(1)).clamp(min=0)[:, None]], 1)

        return infer(project, images, chunk=512)

    def errors(self, messages: Tensor, targets: Tensor) -> Tensor:
        return (
            (self.layers(messages).float() * self.spread - targets[:, :-1]).square().sum(1) + targets[:, -1]
        ) / PIXELS


class Opener(Attacker):
    """Opens each message as an image file. For one that is none, it draws the mean image."""

    reads_bits = True
    cost = 0.0

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        self.mean = torch.stack([pixels(chunk).sum(0) for chunk in images.split(2048)]).sum(0) / len(images)
        # The file may follow a header of a few bytes, and the bits of a byte may come in either order.
        ways = [(8 * skip, order) for skip in range(9) for order in ("big", "little")]
        sample = messages[:: -(-len(messages) // 32)].cpu().numpy()
        counts = [sum(self._open(row, *way) is not None for row in sample) for way in ways]
        self.way, self.opens = ways[counts.index(max(counts))], any(counts)

    @staticmethod
    def _open(bits: np.ndarray, skip: int, order: Any) -> np.ndarray | None:
        return from_bytes(np.packbits(bits[skip:], bitorder=order).tobytes())

    def forward(self, messages: Tensor) -> Tensor:
        drawn = self.mean.repeat(len(messages), 1, 1, 1)
        for row, bits in enumerate(messages.cpu().numpy() if self.opens else ()):
            if (image := self._open(bits, *self.way)) is not None:
                drawn[row] = pixels(torch.tensor(image)[None])[0]
        return drawn


BUILT_IN: dict[str, type[Attacker]] = {"MLP": MLP, "Decoder-S": DecoderS, "Decoder-L": DecoderL, "Opener": Opener}
