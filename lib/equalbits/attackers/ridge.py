"""Ridge regression in closed form, and the attacker that is made of it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from equalbits.attackers.attack import ZScore
from equalbits.attackers.base import Attacker, pixels
from equalbits.train.device import infer

MOST = 4096  # features, or else rows: the side of the matrix that is decomposed
LONG, CELLS = 2048, 50_000  # values from which a map is read cell by cell, and how many cells are then learned from
SIDE = 64  # pixels; a vector is regressed on images no larger than this


def regress(inputs: Tensor, targets: Tensor) -> Callable[[Tensor], Tensor]:
    """The affine map from rows to rows, under the penalty that generalised cross-validation picks. It alters both."""
    (count, width), centre, mean = inputs.shape, inputs.mean(0), targets.mean(0)
    inputs, targets = inputs.sub_(centre), targets.sub_(mean)
    gram = inputs.T @ inputs if width <= count else inputs @ inputs.T
    spread, axes = torch.linalg.eigh(gram.cpu().double())
    kept = spread > 1e-6 * spread[-1].clamp(min=1e-12)
    spread, axes = spread[kept].float().to(gram.device), axes[:, kept].float().to(gram.device)
    along = axes.T @ (inputs.T @ targets) / spread.sqrt()[:, None] if width <= count else axes.T @ targets
    penalties = torch.logspace(-6, 4, 41, device=gram.device)[:, None] * spread.sum() / width
    shares = spread / (spread + penalties)
    energies, total = along.square().sum(1), torch.linalg.vector_norm(targets, dim=1).square().sum()
    free = count - 1 - len(spread)  # directions that no feature reaches
    left = (1 - shares).square() @ energies + (total - energies.sum()).clamp(min=0) * (free > 0)
    penalty = penalties[(left / (free + (1 - shares).sum(1)).square()).nan_to_num(math.inf).argmin()]
    if width <= count:
        weights = axes @ (along * (spread.sqrt() / (spread + penalty))[:, None])
        return lambda rows: (rows - centre) @ weights + mean
    weights = axes @ (along / (spread + penalty)[:, None])
    return lambda rows: (rows - centre) @ inputs.T @ weights + mean


class Ridge(Attacker):
    """Ridge regression from the message to the pixels, in closed form, with its penalty chosen by cross-validation. On
    a large map, one regression draws each cell's pixels from the 3×3 cells around it."""

    scales, reads_all = False, True
    cost = 0.1e6

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.local = len(shape) == 3 and min(shape[1:]) >= 4 and math.prod(shape) > LONG and shape[0] <= MOST
        self.reach, self.grid = 3 if 9 * shape[0] <= MOST else 1, shape[1:]
        if self.local:
            self.cell = tuple(-(-side // cells) for side, cells in zip(self.size, self.grid, strict=True))
            self.drawn = tuple(cell * cells for cell, cells in zip(self.cell, self.grid, strict=True))
        else:
            self.drawn = tuple(max(1, side * min(SIDE, max(self.size)) // max(self.size)) for side in self.size)

    def _inputs(self, messages: Tensor) -> Tensor:
        if not self.local:
            return self.scale(messages).flatten(1)
        maps = functional.pad(self.scale(messages), [self.reach // 2] * 4, "replicate")
        return functional.unfold(maps, self.reach).mT.flatten(0, 1)

    def _targets(self, images: Tensor) -> Tensor:
        maps = functional.interpolate(pixels(images), self.drawn, mode="bilinear", antialias=True)
        return functional.unfold(maps, self.cell, stride=self.cell).mT.flatten(0, 1) if self.local else maps.flatten(1)

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        width = messages[0].numel()
        most = -(-CELLS // math.prod(self.grid)) if self.local else len(images) if width <= MOST else 2**28 // width
        count = min(len(images), most if self.local or width <= MOST else min(most, MOST))
        rows = torch.linspace(0, len(images) - 1, count).long()
        messages, images = messages[rows], images[rows]
        if self.local:  # channel by channel, since every cell shares the weights
            by_channel = ZScore(messages.movedim(1, -1).flatten(0, 2))
            self.scale: Callable[[Tensor], Tensor] = lambda maps: by_channel(maps.movedim(1, -1)).movedim(-1, 1)
            self.draw = regress(self._inputs(messages), self._targets(images))
        else:
            self.scale = ZScore(messages)
            self.draw = regress(infer(self._inputs, messages), infer(self._targets, images))

    def forward(self, messages: Tensor) -> Tensor:
        with torch.autocast(messages.device.type, enabled=False):
            rows = torch.cat([self.draw(self._inputs(some)) for some in messages.split(16 if self.local else 1024)])
        if self.local:
            rows = functional.fold(rows.unflatten(0, (len(messages), -1)).mT, self.drawn, self.cell, stride=self.cell)
        return functional.interpolate(rows.view(-1, 3, *self.drawn), self.size, mode="bicubic").clamp(0, 1)
