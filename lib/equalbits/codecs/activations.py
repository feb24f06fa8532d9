"""Messages that are a smaller copy of the client's output, finished by a tail on the server."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.codecs.base import Codec, Sample, Setup
from equalbits.codecs.quantise import FLOAT, Cells, from_level, straight_through, to_level
from equalbits.models.layers import block, shrink


class Pooled(Codec):
    """A channels × size × size map at `depth` bits a value. Channels and size default to what fills the cap."""

    capturable = True

    def __init__(self, setup: Setup, channels: int | None, size: int | None, depth: int, most: int) -> None:
        super().__init__(setup)
        self.channels = channels or max(1, min(most, setup.bits // depth))
        side = size or 2 ** int(math.log(max(1, setup.bits // (self.channels * depth)), 4) + 1e-9)
        if size and size > max(setup.shape[1:]):
            raise ValueError(f"size must be at most {max(setup.shape[1:])}, the side of the client's output")
        self.size = [min(side, whole) for whole in setup.shape[1:]]
        self.depth, self.widths = depth, [depth] * (self.channels * math.prod(self.size))
        self.tail = setup.tail()

    def meanings(self) -> list[str]:
        places = itertools.product(range(self.channels), *map(range, self.size))
        return [f"channel {channel}, row {row}, column {column}" for channel, row, column in places]

    def as_map(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.channels, *self.size)

    def finish(self, small: Tensor) -> Tensor:
        full = functional.interpolate(small, self.setup.shape[1:])
        return self.tail(full.contiguous(memory_format=torch.channels_last))


class Raw(Pooled):
    """RAW: the channels whose mean varies most, pooled and put in quantile cells."""

    def __init__(self, setup: Setup, channels: int | None = None, size: int | None = None, depth: int = 1) -> None:
        super().__init__(setup, channels, size, depth, most=setup.shape[0])
        if self.channels > setup.shape[0]:
            raise ValueError(f"the client has only {setup.shape[0]} channels")
        self.kept, self.cells = torch.arange(self.channels), Cells(self.channels, depth)

    def describe(self) -> str:
        return (
            f"The client averages the {self.channels} channels whose means vary most down to "
            f"{self.size[0]}×{self.size[1]}. For each value it sends which of {2**self.depth} equally likely cells "
            "that falls in. The server takes the cells' means, enlarges the map, leaves the other channels at zero "
            "and runs a copy of the tail."
        )

    def prepare(self, task: Sample) -> None:
        spread = task.apply(lambda features: features.mean((2, 3))).var(0)
        self.kept = spread.argsort(descending=True, stable=True)[: self.channels].sort().values
        self.cells.fit(task.apply(self.pool).unbind(1))

    def pool(self, features: Tensor) -> Tensor:
        return shrink(features, self.size)[:, self.kept]

    def relaxed(self, features: Tensor) -> Tensor:
        return self.pool(features)

    def encode(self, features: Tensor) -> Tensor:
        return self.cells.encode(self.pool(features)).flatten(1)

    def decode(self, fields: Tensor) -> Tensor:
        return self.cells.decode(self.as_map(fields))

    def serve(self, message: Tensor) -> Tensor:
        blank = message.new_zeros(len(message), self.setup.shape[0], *self.size)
        return self.finish(blank.index_copy(1, self.kept, message))


class Bottleneck(Pooled):
    """BOT: a learned 1×1 convolution, pooled, squashed and rounded. At depth 32 it is not rounded."""

    def __init__(self, setup: Setup, channels: int | None = None, size: int | None = None, depth: int = 1) -> None:
        super().__init__(setup, channels, size, depth, most=16)
        self.squeeze = nn.Conv2d(setup.shape[0], self.channels, 1)
        self.expand = block(nn.Conv2d(self.channels, setup.shape[0], 1, bias=False))

    def describe(self) -> str:
        levels = "as a float" if self.depth == FLOAT else f"as the nearest of {2**self.depth} levels from −1 to 1"
        return (
            f"The client mixes its channels into {self.channels} with a learned 1×1 convolution, averages them down to "
            f"{self.size[0]}×{self.size[1]}, and sends the tanh of each value {levels}. The server widens them with a "
            "1×1 convolution, BatchNorm and ReLU, enlarges the map and runs a copy of the tail. Both sides learn "
            "together, with gradients passed straight through the rounding."
        )

    def squash(self, features: Tensor) -> Tensor:
        return shrink(self.squeeze(features).float(), self.size).tanh()

    def relaxed(self, features: Tensor) -> Tensor:
        return self.squash(features)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        message = straight_through(self.squash(features), self.depth)
        return message, self.serve(message)

    def encode(self, features: Tensor) -> Tensor:
        return to_level(self.squash(features), self.depth).flatten(1)

    def decode(self, fields: Tensor) -> Tensor:
        return self.as_map(from_level(fields, self.depth))

    def serve(self, message: Tensor) -> Tensor:
        return self.finish(self.expand(message))


class Sparse(Codec):
    """SPARSE: the places of the largest activations, largest first, and then their values in cells fitted per rank."""

    capturable = True

    def __init__(self, setup: Setup, count: int | None = None, depth: int = 4) -> None:
        super().__init__(setup)
        place = (math.prod(setup.shape) - 1).bit_length()
        self.count = count or max(1, setup.bits // (place + depth))
        self.widths = [place] * self.count + [depth] * self.count
        self.cells, self.tail = Cells(self.count, depth), setup.tail()

    def describe(self) -> str:
        return (
            f"The client sends the places of its {self.count} largest activations, and for each the quantile cell of "
            "its value. The server puts the cells' means in an empty map and runs a copy of the tail."
        )

    def meanings(self) -> list[str]:
        return [f"{what} of largest value {rank + 1}" for what in ("place", "cell") for rank in range(self.count)]

    def values(self) -> list[int]:
        return [math.prod(self.setup.shape)] * self.count + super().values()[self.count :]

    def prepare(self, task: Sample) -> None:
        largest = task.apply(lambda features: features.flatten(1).topk(self.count).values)
        self.cells.fit(largest.unbind(1))

    def relaxed(self, features: Tensor) -> Tensor:
        return features

    def encode(self, features: Tensor) -> Tensor:
        values, places = features.flatten(1).topk(self.count)
        return torch.cat([places, self.cells.encode(values)], 1)

    def decode(self, fields: Tensor) -> Tensor:
        places, cells = fields.chunk(2, 1)
        blank = torch.zeros(len(fields), math.prod(self.setup.shape), device=fields.device)
        return blank.scatter(1, places, self.cells.decode(cells)).unflatten(1, self.setup.shape)

    def serve(self, message: Tensor) -> Tensor:
        return self.tail(message.contiguous(memory_format=torch.channels_last))
