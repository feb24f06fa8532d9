"""Small networks that the client runs on its own output."""

from torch import nn

from equalbits.codecs.base import Setup
from equalbits.models.layers import Average, block

HEADS = {
    "dense": "the published head: a 1×1 convolution to 16 channels, a hidden layer of 256 and a linear layer",
    "separable": "a head of two strided depthwise-separable convolutions, average pooling and a linear layer",
    "full": "the rest of the network, as it was trained",
}


def _separable(inputs: int, outputs: int, stride: int, copies: int) -> list[nn.Module]:
    spatial = nn.Conv2d(inputs, inputs * copies, 3, stride, 1, groups=inputs, bias=False)
    return [block(spatial), block(nn.Conv2d(inputs * copies, outputs, 1, bias=False))]


def default_head(setup: Setup) -> str:
    """The published head has a weight for every place of the map, which is too many behind a pretrained model."""
    return "separable" if setup.network.pretrained else "dense"


def make_head(kind: str, setup: Setup, outputs: int) -> nn.Module:
    """`dense` is the published head. `separable` spends its arithmetic on convolutions. `full` is the frozen tail."""
    channels, rows, columns = setup.shape
    if kind == "dense":
        squeeze = block(nn.Conv2d(channels, 16, 1, bias=False))
        return nn.Sequential(
            squeeze, nn.Flatten(), nn.Linear(16 * rows * columns, 256), nn.ReLU(), nn.Linear(256, outputs)
        )
    if kind == "separable":
        layers = [*_separable(channels, 128, 2, 2), *_separable(128, 256, 2, 2)]
        return nn.Sequential(*layers, Average(), nn.Linear(256, outputs))
    if kind == "full" and outputs == setup.classes:
        return setup.tail().requires_grad_(False)
    raise ValueError(f"head must be dense or separable, or full for a message made of logits, not {kind!r}")
