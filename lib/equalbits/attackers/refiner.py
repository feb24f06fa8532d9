"""A white-box attacker: it holds the client, and searches for an image that gives the same message."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.attackers.base import pixels
from equalbits.attackers.small_decoder import DecoderXS

TUNED = 32  # dev images
RATES, SMOOTHING = (0.004, 0.016), (0.0, 0.5, 2.0)


class Refiner(DecoderXS):
    """Decoder-XS draws a picture. Gradient descent then changes it until the client's encoder gives nearly the
    overheard message, under a penalty on rough changes. The rate, the penalty and the number of steps, which may be
    none, are chosen on dev."""

    white_box = True
    capturable = False

    def __init__(self, shape: tuple[int, ...], steps: int = 60) -> None:
        super().__init__(shape)
        self.most, self.chosen = steps, nn.Buffer(torch.zeros(3))  # rate, smoothing and steps

    def _descend(self, messages: Tensor, rate: float, smoothing: float) -> Iterator[Tensor]:
        """The pictures after 0, 1, 2 and more steps."""
        start = super().forward(messages).detach()
        change = torch.zeros_like(start, requires_grad=True)
        optimiser = torch.optim.Adam([change], rate, eps=1e-12)
        while True:
            yield (start + change.detach()).clamp(0, 1)
            with torch.enable_grad():
                misses = ((self.encoder((start + change).clamp(0, 1)) - messages) * self.scale).square().flatten(1)
                rough = sum(change.diff(dim=axis).square().mean((1, 2, 3)) for axis in (2, 3))
                (misses.mean(1) + 10 * smoothing * rough).sum().backward(inputs=[change])
            optimiser.step()
            optimiser.zero_grad()

    def tune(self, messages: Tensor, images: Tensor) -> None:
        every = -(-len(images) // TUNED)
        messages, originals = messages[::every], pixels(images[::every])
        errors = {
            (rate, smoothing, steps): (functional.mse_loss(drawn, originals, reduction="none").mean((1, 2, 3)) + 1e-6)
            for rate, smoothing in itertools.product(RATES, SMOOTHING)
            for steps, drawn in zip(range(self.most + 1), self._descend(messages, rate, smoothing), strict=False)
        }
        self.chosen[:] = torch.tensor(min(errors, key=lambda key: errors[key].log().mean().item()))

    def forward(self, messages: Tensor) -> Tensor:
        rate, smoothing, steps = self.chosen.tolist()
        if not steps:
            return super().forward(messages)
        return next(itertools.islice(self._descend(messages, rate, smoothing), int(steps), None))
