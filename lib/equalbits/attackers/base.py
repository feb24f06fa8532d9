"""What an attacker is given, and what it must provide."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

from equalbits.datasets.images import SMALL, Size
from equalbits.train import Recipe


def pixels(images: Tensor) -> Tensor:
    """uint8 images (n, height, width, 3) as floats (n, 3, height, width) in [0, 1]."""
    return images.permute(0, 3, 1, 2) / 255


class Attacker(nn.Module):
    """`forward` takes z-scored messages (n, *shape) and returns images (n, 3, height, width) in [0, 1]."""

    recipe = Recipe("adam", epochs=20, rate=1e-3, select_every=2)
    capturable = False  # as for codecs
    compiled = False
    reads_bits = False  # set it to get each message's bits (n, bits) as they were sent
    scales = True  # clear it to get the decoded messages without the z-score
    reads_all = False  # a built-in attacker's `prepare` sees only a sample of long messages, unless it sets this
    white_box = False  # set it to get `encoder` before `prepare` runs
    encoder: Callable[[Tensor], Tensor]  # from images as `forward` returns them, to messages as it takes them
    most_pairs = 10**9  # that it sees in all its epochs together, unless the study gives their number
    cost = 5e6  # rough multiply-accumulates an image, used only to estimate the time left
    size: Size = SMALL  # of the images; it is set before `__init__` runs

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()

    @classmethod
    def make(cls, shape: tuple[int, ...], size: Size, **options: Any) -> Self:
        attacker = cls.__new__(cls)
        attacker.size = size
        attacker.__init__(shape, **options)  # type: ignore[misc]
        return attacker

    @classmethod
    def describe(cls) -> str:
        """The model in a few sentences, for the notebooks."""
        return " ".join((cls.__doc__ or "This is an attacker of the study's own.").split())

    @classmethod
    def cost_at(cls, bits: int) -> float:
        return cls.cost

    def prepare(self, messages: Tensor, images: Tensor) -> None:
        """Look at the training messages and at the attacker's own uint8 images, before training."""

    def tune(self, messages: Tensor, images: Tensor) -> None:
        """Make choices on the dev pairs, after training. Keep them in buffers."""

    def targets(self, images: Tensor) -> Tensor:
        """uint8 images in the form that `errors` compares with. It is computed once."""
        return images

    def errors(self, messages: Tensor, targets: Tensor) -> Tensor:
        """The pixel MSE of each image."""
        return (self(messages).float() - pixels(targets)).square().mean((1, 2, 3))
