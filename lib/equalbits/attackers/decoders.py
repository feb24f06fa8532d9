"""The two published decoders."""

import itertools
import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.attackers.base import Attacker
from equalbits.models.layers import UpConv, WeightedNorm, block, conv

WIDEST = 8192  # values; a longer vector is narrowed first, or a decoder's entry would take gigabytes
FEW = 64  # distinct messages; up to here it is cheaper to decode each once than to decode the batch


class Entry(nn.Module):
    """A decoder's entry layer and first convolution. No activation parts them, so they are one map of few inputs."""

    def __init__(self, shape: tuple[int, ...], is_map: bool, size: list[int], width: int, outputs: int) -> None:
        super().__init__()
        self.is_map, self.size = is_map, size
        self.lift = nn.Conv2d(shape[0], width, 1) if is_map else nn.Linear(math.prod(shape), width * math.prod(size))
        self.conv = nn.Sequential(conv(width, outputs))

    def forward(self, messages: Tensor) -> Tensor:
        weight = torch.cat([self.lift.weight.flatten(1), cast(Tensor, self.lift.bias)[:, None]], 1)
        inputs = functional.interpolate(messages, self.size) if self.is_map else messages.flatten(1)
        inputs = torch.cat([inputs, torch.ones_like(inputs[:, :1])], 1)
        if self.is_map:
            return functional.conv2d(inputs, torch.einsum("omhw,mi->oihw", self.conv[0].weight, weight), padding=1)
        if len(inputs) <= inputs.shape[1]:
            return self.conv((inputs @ weight.T).unflatten(1, (-1, *self.size)))
        return torch.einsum("ni,ichw->nchw", inputs, self.conv(weight.T.unflatten(1, (-1, *self.size))))


class DecoderS(Attacker):
    """Four stages of 256, 128, 64 and 32 channels, each twice as large as the last and of two 3×3 convolutions with
    BatchNorm and ReLU. A vector enters the first by a linear layer, and a map joins the stage of its own size. A last
    convolution and a sigmoid give the picture."""

    widths = (256, 128, 64, 32)
    capturable = compiled = True
    cost = 55e6

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        stages = [[-(-side // 8) << stage for side in self.size] for stage in range(4)]
        fits = [len(shape) == 3 and min(shape[1:]) > 1 and shape[1] <= h and shape[2] <= w for h, w in stages]
        first = fits.index(True) if any(fits) else 0
        width, outputs = self.widths[max(first - 1, 0)], self.widths[first]
        long = not any(fits) and math.prod(shape) > WIDEST
        layers: list[nn.Module] = [nn.Flatten(), nn.Linear(math.prod(shape), 256)] if long else []
        layers += [Entry((256,) if long else shape, any(fits), stages[first], width, outputs)]
        layers += [WeightedNorm(outputs), nn.ReLU(), block(conv(outputs, outputs), WeightedNorm)]
        for inputs, outputs in itertools.pairwise(self.widths[first:]):
            layers += [block(UpConv(inputs, outputs), WeightedNorm), block(conv(outputs, outputs), WeightedNorm)]
        self.layers = nn.Sequential(*layers, conv(outputs, 3, bias=True))
        self.distinct: Tensor | None = None

    @classmethod
    def cost_at(cls, bits: int) -> float:
        return cls.cost * 2**bits / cls.recipe.batch if 2**bits <= FEW else cls.cost

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        if messages[0].numel() <= 256 and all(
            len(rows.cpu().unique(dim=0)) <= FEW for rows in (messages[: 4 * FEW], messages)
        ):
            self.distinct = messages.cpu().unique(dim=0).to(messages.device)

    def _draw(self, messages: Tensor) -> Tensor:
        drawn = self.layers(messages)  # its sides are multiples of 8, and even a whole slice costs a copy backwards
        return drawn if drawn.shape[2:] == self.size else drawn[..., : self.size[0], : self.size[1]]

    def forward(self, messages: Tensor) -> Tensor:
        if self.distinct is None:
            return self._draw(messages).float().sigmoid()
        which = (messages.flatten(1)[:, None] == self.distinct.flatten(1)).all(2).float()
        if not self.training and not which.any(1).all():  # a message that never came up in training
            return self._draw(messages).float().sigmoid()
        for layer in self.modules():
            if isinstance(layer, WeightedNorm):
                layer.counts = which.sum(0)
        return (which @ self._draw(self.distinct).flatten(1)).view(-1, 3, *self.size).float().sigmoid()


class DecoderL(DecoderS):
    """Decoder-S with every width doubled."""

    widths = (512, 256, 128, 64)
    cost = 160e6
