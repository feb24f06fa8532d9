"""Reading a secret from a message and the true label, by the best of three probes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from equalbits.attackers.attack import ZScore
from equalbits.attackers.ridge import regress
from equalbits.datasets.secrets import balanced
from equalbits.models.layers import narrowed, perceptron
from equalbits.train import Job, Loader, Recipe, seeded, train
from equalbits.train.device import infer, place, resident

WIDEST, NEIGHBOURS, STEPS = 2048, 5, 600
Guess = Callable[[Tensor], Tensor]  # rows of inputs to a score for each value


@dataclass
class Known:
    """What a probe sees of some images."""

    messages: Tensor
    labels: np.ndarray

    @classmethod
    def label_alone(cls, labels: np.ndarray) -> "Known":
        return cls(resident(torch.zeros(len(labels), 1)), labels)


def _weights(values: Tensor) -> Tensor:
    """Each value counts the same, however rare it is."""
    return len(values) / values.bincount().clamp(min=1) / len(values.unique())


def _neighbours(inputs: Tensor, values: Tensor, classes: int) -> Guess:
    """The votes of the nearest messages with the same label, and of all that tie with them."""
    votes = functional.one_hot(values) * _weights(values)
    apart = torch.ones_like(inputs[0])
    apart[-classes:] = 10 * inputs.shape[1] ** 0.5
    distinct, places = (inputs * apart).cpu().unique(dim=0, return_inverse=True)
    distinct, places = distinct.to(inputs), places.to(values)
    votes, counts = votes.new_zeros(len(distinct), votes.shape[1]).index_add(0, places, votes), places.bincount()

    def guess(rows: Tensor) -> Tensor:
        nearest = torch.cdist(rows * apart, distinct).topk(min(NEIGHBOURS, len(distinct)), largest=False).indices
        needed = counts[nearest].cumsum(1) - counts[nearest] < NEIGHBOURS
        return (votes[nearest] * needed[..., None]).sum(1)

    return guess


def _linear(inputs: Tensor, values: Tensor) -> Guess:
    """Ridge regression on the values, each scaled by its rarity."""
    return regress(inputs.clone(), functional.one_hot(values) * _weights(values))


def _mlp(name: str, inputs: Tensor, values: Tensor, dev: tuple[Tensor, np.ndarray], seed: int) -> Guess:
    with seeded(seed, name):
        model, weights = place(perceptron(inputs.shape[1], 256, int(values.max()) + 1)), _weights(values)
    epochs = max(10, STEPS // max(1, len(inputs) // 128))
    job = Job(
        name,
        model,
        Recipe("adamw", epochs, rate=2e-3, decay=0.1, select_every=epochs // 10),
        Loader(name, len(inputs), lambda rows, _: (inputs[rows], values[rows])),
        loss=lambda rows, right: functional.cross_entropy(model(rows).float(), right, weights),
        dev_loss=lambda: -balanced(infer(model, dev[0]).argmax(1).cpu().numpy() == dev[1], dev[1]).mean(),
    )
    list(train([job], seed))
    return model


def read_secret(name: str, seen: list[Known], values: list[np.ndarray], seed: int) -> tuple[float, str, np.ndarray]:
    """The best probe's score on dev, its name, and its guess for each test image.

    `seen` are the attacker's own images, dev and test, and `values` are the secret's on the first two.
    """
    classes = max(int(each.labels.max()) for each in seen) + 1
    messages = [infer(lambda rows: narrowed(rows, WIDEST), each.messages) for each in seen]
    scale = ZScore(messages[0])
    learn, choose, report = (
        torch.cat([scale(rows), functional.one_hot(resident(each.labels), classes)], 1)
        for each, rows in zip(seen, messages, strict=True)
    )
    learn, right = learn[resident(values[0] >= 0)], resident(values[0][values[0] >= 0])
    choose, expected = choose[resident(values[1] >= 0)], values[1][values[1] >= 0]
    probes = {
        "neighbours": _neighbours(learn, right, classes),
        "linear": _linear(learn, right),
        "MLP": _mlp(name, learn, right, (choose, expected), seed),
    }

    def guesses(probe: str, rows: Tensor) -> np.ndarray:
        """Equal inputs get one guess, which rounding in another batch could otherwise tip."""
        distinct, places = rows.cpu().unique(dim=0, return_inverse=True)
        return infer(probes[probe], distinct).argmax(1).cpu().numpy()[places.numpy()]

    on_dev = {probe: float(balanced(guesses(probe, choose) == expected, expected).mean()) for probe in probes}
    best = max(on_dev, key=on_dev.__getitem__)
    return on_dev[best], best, guesses(best, report)
