"""The fair opponent of TOPK: the same head, with a learned binary code in place of class logits."""

from torch import Tensor, nn

from equalbits.codecs.base import Codec, Setup
from equalbits.codecs.heads import HEADS, default_head, make_head
from equalbits.codecs.quantise import from_level, straight_through, to_level
from equalbits.models.layers import perceptron


class Match(Codec):
    """MATCH: the signs of the head's outputs, one for each bit of the cap, read by an MLP."""

    capturable = True

    def __init__(self, setup: Setup, head: str | None = None) -> None:
        super().__init__(setup)
        self.kind, self.widths = head or default_head(setup), [1] * setup.bits
        self.head = nn.Sequential(make_head(self.kind, setup, setup.bits), nn.BatchNorm1d(setup.bits), nn.Tanh())
        self.reader = perceptron(setup.bits, 256, setup.classes)

    def describe(self) -> str:
        return (
            f"The client runs {HEADS[self.kind]}. It sends the signs of {len(self.widths)} outputs, which name no "
            "class. The server's MLP reads them, and both sides learn together, with gradients passed straight "
            "through the signs."
        )

    def meanings(self) -> list[str]:
        return [f"whether output {index} is positive" for index in range(len(self.widths))]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        message = straight_through(self.head(features).float(), 1)
        return message, self.serve(message)

    def encode(self, features: Tensor) -> Tensor:
        return to_level(self.head(features), 1)

    def decode(self, fields: Tensor) -> Tensor:
        return from_level(fields, 1)

    def serve(self, message: Tensor) -> Tensor:
        return self.reader(message)
