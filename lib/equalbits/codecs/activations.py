"""Messages that are a smaller copy of the client's output, finished by a tail on the server."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.codecs.base import Codec, Sample, Setup
from equalbits.codecs.quantise import Cells, from_level, straight_through, to_level
from equalbits.layers import block


class Pooled(Codec):
    """A channels × size × size map at `depth` bits a value. Channels and size default to what fills the cap."""

    capturable = True

    def __init__(self, setup: Setup, channels: int | None, size: int | None, depth: int, most: int) -> None:
        super().__init__(setup)
        side = setup.shape[1]
        self.channels = channels or max(1, min(most, setup.bits // depth))
        self.size = size or min(side, 2 ** int(math.log(max(1, setup.bits // (self.channels * depth)), 4) + 1e-9))
        if side % self.size:
            raise ValueError(f"size must divide {side}, the side of the client's output")
        self.depth, self.stride, self.widths = depth, side // self.size, [depth] * (self.channels * self.size**2)
        self.tail = setup.tail()

    def as_map(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.channels, self.size, self.size)

    def finish(self, small: Tensor) -> Tensor:
        full = functional.interpolate(small, scale_factor=self.stride)
        return self.tail(full.contiguous(memory_format=torch.channels_last))


class Raw(Pooled):
    """RAW: the channels whose mean varies most, pooled and put in quantile cells."""

    def __init__(self, setup: Setup, channels: int | None = None, size: int | None = None, depth: int = 1) -> None:
        super().__init__(setup, channels, size, depth, most=setup.shape[0])
        if self.channels > setup.shape[0]:
            raise ValueError(f"the client has only {setup.shape[0]} channels")
        self.kept, self.cells = torch.arange(self.channels), Cells(self.channels, depth)

    def prepare(self, task: Sample) -> None:
        spread = task.features.mean((2, 3)).var(0)
        self.kept = spread.argsort(descending=True, stable=True)[: self.channels].sort().values
        self.cells.fit(self.pool(task.features).unbind(1))

    def pool(self, features: Tensor) -> Tensor:
        return functional.avg_pool2d(features, self.stride)[:, self.kept]

    def encode(self, features: Tensor) -> Tensor:
        return self.cells.encode(self.pool(features)).flatten(1)

    def decode(self, fields: Tensor) -> Tensor:
        return self.cells.decode(self.as_map(fields))

    def serve(self, message: Tensor) -> Tensor:
        blank = message.new_zeros(len(message), self.setup.shape[0], self.size, self.size)
        return self.finish(blank.index_copy(1, self.kept, message))


class Bottleneck(Pooled):
    """BOT: a learned 1×1 convolution, pooled, squashed and rounded. At depth 32 it is not rounded."""

    def __init__(self, setup: Setup, channels: int | None = None, size: int | None = None, depth: int = 1) -> None:
        super().__init__(setup, channels, size, depth, most=16)
        self.squeeze = nn.Conv2d(setup.shape[0], self.channels, 1)
        self.expand = block(nn.Conv2d(self.channels, setup.shape[0], 1, bias=False))

    def squash(self, features: Tensor) -> Tensor:
        return functional.avg_pool2d(self.squeeze(features).float(), self.stride).tanh()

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

    def prepare(self, task: Sample) -> None:
        largest = torch.cat([rows.flatten(1).topk(self.count).values for rows in task.features.split(1024)])
        self.cells.fit(largest.unbind(1))

    def encode(self, features: Tensor) -> Tensor:
        values, places = features.flatten(1).topk(self.count)
        return torch.cat([places, self.cells.encode(values)], 1)

    def decode(self, fields: Tensor) -> Tensor:
        places, cells = fields.chunk(2, 1)
        blank = torch.zeros(len(fields), math.prod(self.setup.shape), device=fields.device)
        return blank.scatter(1, places, self.cells.decode(cells)).unflatten(1, self.setup.shape)

    def serve(self, message: Tensor) -> Tensor:
        return self.tail(message.contiguous(memory_format=torch.channels_last))
