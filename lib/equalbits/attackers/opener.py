"""The attacker for messages that are image files."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from equalbits.attackers.base import Attacker, pixels
from equalbits.datasets.images import from_bytes


class Opener(Attacker):
    """It opens each message as an image file. For one that is none, it draws the mean image."""

    reads_bits = True
    cost = 0.0

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        self.mean = torch.stack([pixels(chunk).sum(0) for chunk in images.split(2048)]).sum(0) / len(images)
        # The file may follow a header of a few bytes, and the bits of a byte may come in either order.
        ways = [(8 * skip, order) for skip in range(9) for order in ("big", "little")]
        rows = slice(None, len(images), -(-min(len(images), len(messages)) // 32))
        sample, originals = messages[rows].cpu().numpy(), images[rows].cpu().numpy().astype(float)
        counts = [sum(self._open(row, *way, 1) is not None for row in sample) for way in ways]
        self.way, self.opens = ways[counts.index(max(counts))], any(counts)

        def error(stretch: float) -> float:
            opened = zip((self._open(row, *self.way, stretch) for row in sample), originals, strict=False)
            return sum(np.square(ours - original).mean() for ours, original in opened if ours is not None)

        # The sender may have squashed a photo that our copy of it is cropped from.
        self.stretch = min([1, *np.geomspace(0.4, 2.5, 60)], key=error) if self.opens else 1

    def _open(self, bits: np.ndarray, skip: int, order: Any, stretch: float) -> np.ndarray | None:
        return from_bytes(np.packbits(bits[skip:], bitorder=order).tobytes(), self.size, stretch)

    def forward(self, messages: Tensor) -> Tensor:
        drawn = self.mean.repeat(len(messages), 1, 1, 1)
        for row, bits in enumerate(messages.cpu().numpy() if self.opens else ()):
            if (image := self._open(bits, *self.way, self.stretch)) is not None:
                drawn[row] = pixels(torch.tensor(image)[None])[0]
        return drawn
