"""Small networks that the client runs on its own output."""

from torch import nn

from equalbits.codecs.base import Setup
from equalbits.layers import Average, block


def _separable(inputs: int, outputs: int, stride: int, copies: int) -> list[nn.Module]:
    spatial = nn.Conv2d(inputs, inputs * copies, 3, stride, 1, groups=inputs, bias=False)
    return [block(spatial), block(nn.Conv2d(inputs * copies, outputs, 1, bias=False))]


def make_head(kind: str, setup: Setup, outputs: int) -> nn.Module:
    """`dense` is the published head. `separable` spends its arithmetic on convolutions. `full` is the frozen tail."""
    channels, side, _ = setup.shape
    if kind == "dense":
        squeeze = block(nn.Conv2d(channels, 16, 1, bias=False))
        return nn.Sequential(squeeze, nn.Flatten(), nn.Linear(16 * side**2, 256), nn.ReLU(), nn.Linear(256, outputs))
    if kind == "separable":
        layers = [*_separable(channels, 128, 2, 2), *_separable(128, 256, 2, 2)]
        return nn.Sequential(*layers, Average(), nn.Linear(256, outputs))
    if kind == "full" and outputs == setup.classes:
        return setup.tail().requires_grad_(False)
    raise ValueError(f"head must be dense or separable, or full for a message made of logits, not {kind!r}")
