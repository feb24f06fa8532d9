"""A convolutional attacker for images of any size, and for few of them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.attackers.base import Attacker
from equalbits.models.layers import conv
from equalbits.train import Recipe

SEED_MAP = (32, 4, 4)  # what a vector is turned into


class DecoderXS(Attacker):
    """It works on a grid with a cell for each 8×8 pixels, or a finer one if the message is a finer map. A vector
    enters by a linear layer. After a 3×3 convolution and two residual ones, two more each spread their channels over a
    finer grid, which gives the picture. A map is scaled channel by channel."""

    recipe = Recipe("adamw", epochs=6, rate=2e-3, decay=0.05, warm_up=1, batch=4, select_every=2)
    capturable, scales = True, False
    cost, most_pairs = 10e6, 30_000

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.is_map = len(shape) == 3 and min(shape[1:]) > 1
        grids = {cell: [-(-side // cell) for side in self.size] for cell in (8, 4, 2)}
        cell = next((cell for cell, grid in grids.items() if not self.is_map or shape[1] <= grid[0]), 2)
        self.grid, width = grids[cell], 16 * cell
        vector = [nn.Flatten(), nn.Linear(math.prod(shape), math.prod(SEED_MAP)), nn.Unflatten(1, SEED_MAP)]
        self.lift = nn.Sequential(*([] if self.is_map else vector))
        self.first = conv(shape[0] if self.is_map else SEED_MAP[0], width)
        self.places = nn.Parameter(torch.zeros(width, *self.grid))
        self.blocks = nn.ModuleList(nn.Sequential(nn.GELU(), conv(width, width, bias=True)) for _ in range(2))
        finer = [nn.GELU(), conv(width, width, bias=True), nn.PixelShuffle(2), nn.GELU()]
        self.last = nn.Sequential(*finer, conv(width // 4, 3 * (cell // 2) ** 2, bias=True), nn.PixelShuffle(cell // 2))

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        sd, self.mean = torch.std_mean(messages.float(), (0, 2, 3) if self.is_map else 0, keepdim=True)
        self.scale = 1 / torch.maximum(sd, sd.mean() / 10 + 1e-6)  # a channel that is dead here may live elsewhere

    def forward(self, messages: Tensor) -> Tensor:
        maps = self.lift((messages - self.mean) * self.scale)
        maps = self.first(functional.interpolate(maps, self.grid).contiguous(memory_format=torch.channels_last))
        maps = maps + self.places
        for block in self.blocks:
            maps = maps + block(maps)
        return 0.45 + 0.25 * self.last(maps)[..., : self.size[0], : self.size[1]].float()
