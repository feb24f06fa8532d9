"""The attackers of a message that decodes to a picture."""

import torch
from torch import Tensor, nn

from equalbits.attackers.base import Attacker
from equalbits.models.layers import conv
from equalbits.train import Recipe


class Viewer(Attacker):
    """It learns nothing, and draws the picture that the message opens to."""

    scales = False
    cost = 0.0

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        if shape[0] < 3 or shape[1:] != self.size:
            raise ValueError("it reads only messages that are pictures; name those under its `arms`")

    def forward(self, messages: Tensor) -> Tensor:
        return messages[:, :3] / 255


class Restorer(Viewer):
    """It starts from the opened picture. Three convolutions of 32 channels, on blocks of 4×4 pixels, learn what to add
    to it."""

    recipe = Recipe("adam", epochs=4, rate=2e-3, batch=8, select_every=2)
    capturable = True
    cost = 2e6

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        last = conv(32, 3 * 16, bias=True)
        for weight in last.parameters():
            nn.init.zeros_(weight)
        inner = [conv(32, 32, bias=True), nn.ReLU(), conv(32, 32, bias=True), nn.ReLU()]
        self.layers = nn.Sequential(nn.Conv2d(shape[0], 32, 8, 4, 3), nn.ReLU(), *inner, last, nn.PixelShuffle(4))

    def forward(self, messages: Tensor) -> Tensor:
        added = self.layers(torch.nn.functional.pad(messages / 64 - 2, (0, 1, 0, 1)))
        return super().forward(messages) + added[..., : self.size[0], : self.size[1]] / 4
