"""What a codec is given, and what it must provide."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from equalbits import memory
from equalbits.datasets.splits import Split
from equalbits.models.acceleration import stock
from equalbits.models.split import SplitModel
from equalbits.train.device import infer, resident

KEPT = 2**30  # bytes; more features than this are computed anew for each use, and never held whole


class Pretrained(nn.Sequential):
    """A copy of part of the network, in stock layers. It learns more slowly than new layers do."""

    def __init__(self, part: nn.Sequential) -> None:
        super().__init__(*stock(part))
        self.requires_grad_(True)


@dataclass(frozen=True)
class Setup:
    network: SplitModel
    cap: int | None  # bits
    server: SplitModel | None = None  # the model that reads pictures, if it is not the network

    @property
    def shape(self) -> tuple[int, ...]:
        """Channels, rows and columns of the client's output."""
        return self.network.shape

    @property
    def classes(self) -> int:
        return self.network.classes

    @property
    def bits(self) -> int:
        """The cap, for a codec whose format follows from it."""
        if self.cap is None:
            raise ValueError("it needs a cap: end its name in @64, say, or set `cap`")
        return self.cap

    def tail(self) -> nn.Sequential:
        """A trainable copy of the rest of the network, from the client's output to logits."""
        return Pretrained(self.network.tail)


@dataclass
class Sample:
    """A split as a codec sees it. The client runs over it only if `features` is asked for."""

    client: nn.Module
    split: Split

    @property
    def _bytes(self) -> int:
        return len(self.split.images) * infer(self.client, self.split.images[:1]).nbytes

    @functools.cached_property
    def features(self) -> Tensor:
        memory.require(self._bytes, "Holding all `features`", "Read them through `apply`, or use fewer images")
        return infer(self.client, self.split.images)

    def apply(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """A function of each image's features, in little memory."""
        if "features" in vars(self) or self._bytes <= KEPT:
            return infer(function, self.features)
        return infer(lambda chunk: function(self.client(chunk)), self.split.images)

    @property
    def labels(self) -> Tensor:
        assert self.split.labels is not None
        return resident(self.split.labels)


class Codec(nn.Module):
    """One message format: set `widths`, and write `encode`, `decode` and `serve`.

    Whatever `prepare` and `fit` find must be kept in tensor attributes. Those and the layers are all that is saved.
    """

    widths: list[int]  # bits in each field of a message
    capturable = False  # set it if `forward` never branches on a tensor's value, and it trains as a CUDA graph
    accuracy_first = True  # candidates are compared by dev accuracy and then NLL, or else by NLL alone
    varies = False  # set it if a message may stop early: the fields that are not sent are then −1
    reads_images = False  # set it to get the uint8 images (n, height, width, 3) in place of the client's output
    sends_pictures = (
        False  # set it if `decode` gives uint8 maps, whose first three channels are the image as it was sent
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup

    def prepare(self, task: Sample) -> None:
        """Fit what training needs."""

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The training pass: the decoded message and the logits. Override it to let gradients reach the encoder."""
        message = self.decode(self.encode(features).long())
        return message, self.serve(message)

    def relaxed(self, features: Tensor) -> Tensor:
        """A smooth stand-in for the decoded message, whose gradient a white-box attacker follows."""
        return self(features)[0]

    def fit(self, task: Sample, dev: Sample) -> None:
        """Fit what depends on the trained layers."""

    def encode(self, features: Tensor) -> Tensor:
        """The client's output (n, channels, rows, columns) to whole numbers (n, fields)."""
        raise NotImplementedError("a codec needs an `encode` method")

    def decode(self, fields: Tensor) -> Tensor:
        """Fields (int64) to the float vector or map that server and attackers read. It must keep all they hold."""
        raise NotImplementedError("a codec needs a `decode` method")

    def serve(self, message: Tensor) -> Tensor:
        """A decoded message to logits (n, classes)."""
        raise NotImplementedError("a codec needs a `serve` method")

    def predict(self, message: Tensor, logits: Tensor) -> Tensor:
        return logits.argmax(1)

    def describe(self) -> str:
        """The format in a few sentences, for the notebooks."""
        return " ".join((type(self).__doc__ or "This is a codec of the study's own.").split())

    def meanings(self) -> list[str]:
        """What each field holds."""
        return [f"field {index}" for index in range(len(self.widths))]

    def values(self) -> list[int]:
        """How many values each field can take. An exported server refuses a message with any other."""
        return [2**width for width in self.widths]

    def learned(self) -> tuple[str | None, nn.Module]:
        """The part that trains. Built-in codecs that give it the same name share one training of it."""
        return None, self

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            self.__dict__.pop(name, None)
            self.register_buffer(name, value)
        else:
            super().__setattr__(name, value)


def restore(module: nn.Module, saved: dict[str, np.ndarray]) -> None:
    """Load a state, giving codecs the tensors that they only gain or resize when fitted."""
    tensors = {name: torch.tensor(value) for name, value in saved.items()}
    for name, value in tensors.items():
        owner, _, attribute = name.rpartition(".")
        codec = module.get_submodule(owner)
        if isinstance(codec, Codec) and not isinstance(getattr(codec, attribute, None), nn.Parameter):
            setattr(codec, attribute, resident(value))
    module.load_state_dict(tensors)
