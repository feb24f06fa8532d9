"""What else a message gives away: whether the image was mirrored, how bright it is, and whether it was trained on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from equalbits.attackers.attack import ZScore
from equalbits.datasets.splits import Data
from equalbits.models.layers import perceptron
from equalbits.train import Job, Loader, Recipe, seeded
from equalbits.train.device import infer, place, resident

RECIPE = Recipe("adam", epochs=30, rate=1e-3, cosine=False, drop_last=False)
Read = Callable[[str], Tensor]  # a part of the data to its decoded messages
Examples = tuple[Tensor, np.ndarray]  # inputs and right answers


@dataclass
class Question:
    train: Examples
    dev: Examples | None
    test: Examples


def flip(read: Read, data: Data, labels: dict[str, np.ndarray]) -> Question:
    def tossed(split: str, plain: Tensor, mirrored: Tensor) -> Examples:
        return torch.where(resident(data.coins[split] == 1)[:, None], mirrored, plain), data.coins[split]

    dev, test = (tossed(split, read(split), read(f"{split}-mirrored")) for split in ("dev", "test"))
    aux = read("pairs").chunk(2) if data.mirrors else (read("pairs"), read("aux-mirrored"))
    return Question(tossed("aux", *aux), dev, test)


def brightness(read: Read, data: Data, labels: dict[str, np.ndarray]) -> Question:
    luma = {part: data.images(part).sum((1, 2)) @ [0.299, 0.587, 0.114] for part in ("aux", "dev", "test")}
    edges = np.quantile(luma["aux"], [1 / 3, 2 / 3])
    aux, dev, test = (np.searchsorted(edges, values, side="right") for values in luma.values())
    return Question((read("pairs")[: len(aux)], aux), (read("dev"), dev), (read("test"), test))


def membership(read: Read, data: Data, labels: dict[str, np.ndarray]) -> Question:
    def labelled(part: str, split: str) -> Tensor:
        rows, messages = data.subsets[split], read(part)
        known = functional.one_hot(resident(labels[split][rows]), len(data.classes))
        return torch.cat([messages if part == "members" else messages[resident(rows)], known], 1)

    seen, held_out = labelled("members", "task").chunk(2)
    member = np.repeat([1, 0], len(seen))
    outsiders, strangers = labelled("pairs", "aux"), labelled("test", "test")
    return Question((torch.cat([seen, outsiders]), member), None, (torch.cat([held_out, strangers]), member))


class Probe:
    """A small MLP and its training. Without `read` it sees the true label in place of a message."""

    def __init__(self, name: str, kind: str, read: Read | None, data: Data, test_labels: np.ndarray, seed: int) -> None:
        labels = {split: getattr(data, split).labels for split in ("task", "dev", "aux")} | {"test": test_labels}

        def inputs(part: str) -> Tensor:
            if read:
                return read(part).flatten(1)
            return functional.one_hot(resident(labels["aux" if part == "pairs" else part]), len(data.classes)).float()

        self.question = {"flip": flip, "brightness": brightness, "membership": membership}[kind](inputs, data, labels)
        self.zscore, dev = ZScore(self.question.train[0]), self.question.dev
        messages, answers = self.zscore(self.question.train[0]), resident(self.question.train[1])
        with seeded(seed, name):
            self.model = place(perceptron(messages.shape[1], 256, 3 if kind == "brightness" else 2))
        self.job = Job(
            name,
            self.model,
            RECIPE,
            Loader(name, len(messages), lambda rows, _: (messages[rows], answers[rows])),
            loss=lambda rows, right: functional.cross_entropy(self.model(rows), right),
            dev_loss=(lambda: float((self._logits(dev).argmax(1) != dev[1]).mean())) if dev else None,
        )

    def _logits(self, examples: Examples) -> np.ndarray:
        return infer(self.model, self.zscore(examples[0]), chunk=1024).cpu().numpy()

    def scores(self) -> np.ndarray:
        """Per test image, whether it answers rightly. For membership, its log odds: members first, then the rest."""
        logits = self._logits(self.question.test)
        return logits.argmax(1) == self.question.test[1] if self.question.dev else logits[:, 1] - logits[:, 0]
