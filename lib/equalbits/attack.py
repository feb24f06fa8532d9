"""One attack: from pairs of message and image to a trained attacker, and from there to redrawn images."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from equalbits.attackers import Attacker
from equalbits.device import infer, place, resident
from equalbits.plugins import OwnCode, blamed, typed
from equalbits.study import Attack
from equalbits.train import Course, Job, seeded

MIN_STEPS = 300
BLOCK = 2**26  # values; no more of the messages than this are ever held a second time, as floats
SMALLEST_ERROR = 1e-6  # keeps the log finite for an image that is redrawn exactly


@dataclass(frozen=True)
class Pairs:
    messages: Tensor  # decoded
    images: Tensor  # uint8


class ZScore:
    """Element by element, fitted on the training messages. A constant element becomes 0."""

    def __init__(self, messages: Tensor) -> None:
        columns = messages.flatten(1).split(max(1, BLOCK // len(messages)), 1)
        sd, mean = torch.cat([torch.stack(torch.std_mean(c.float(), 0, correction=0)) for c in columns], 1)
        self.mean, self.scale = (each.view(messages.shape[1:]) for each in (mean, torch.where(sd < 1e-6, 0, 1 / sd)))

    def __call__(self, messages: Tensor) -> Tensor:
        return (messages.float() - self.mean) * self.scale


def epochs_of(kind: Attacker | type[Attacker], attack: Attack, pairs: int, published: bool) -> int:
    """An attacker's own epochs are set for 20,000 pairs, and would leave it untrained on a few hundred."""
    enough = 0 if published or attack.pairs else MIN_STEPS // max(1, pairs // kind.recipe.batch)
    return attack.attacker.epochs or max(kind.recipe.epochs, enough)


class Attempt:
    """An attacker and its course. `own` are the attacker's images without the shifted copies it queries with."""

    def __init__(
        self,
        name: str,
        kind: type[Attacker],
        attack: Attack,
        pairs: Pairs,
        dev: Pairs,
        own: Tensor,
        seed: int,
        code: OwnCode | None = None,
        published: bool = False,
    ) -> None:
        settings, self.name = attack.attacker, name
        self.blamed = lambda: blamed(name, code)
        with self.blamed(), seeded(seed, name):
            if attack.pairs:
                # Pairs come in the order images, mirror images, queries; a curve's attacker owns no more than it uses.
                pairs = Pairs(pairs.messages[: attack.pairs], pairs.images[: attack.pairs])
                own = own[: attack.pairs] if attack.pairs < len(own) else own
            if attack.role == "shuffled":
                pairs, dev = (
                    Pairs(p.messages[resident(torch.randperm(len(p.images)))], p.images) for p in (pairs, dev)
                )
            messages, self.pairs = pairs.messages, len(pairs.images)
            self.zscore = read = (lambda bits: bits) if kind.reads_bits else ZScore(messages)
            self.model = model = place(kind(tuple(messages.shape[1:]), **typed(kind, settings.options))).eval()
            model.prepare(read(messages if code or messages[0].numel() <= 256 else messages[:256]), own)
            drawn = infer(model, read(messages[:2]))
            if drawn.shape[1:] != (3, 32, 32) or drawn.abs().max() > 20:
                found = f"shape {tuple(drawn.shape[1:])} with values up to {drawn.abs().max():.3g}"
                raise ValueError(f"an attacker returns images of shape (3, 32, 32) in [0, 1], not {found}")
            targets, dev_targets = model.targets(pairs.images), model.targets(dev.images)

        def losses(messages: Tensor, targets: Tensor) -> Tensor:
            errors = model.errors(read(messages), targets)
            return (errors + SMALLEST_ERROR).log() if settings.loss == "log-mse" else errors

        # An attacker that `prepare` fits whole has nothing to learn. It makes one idle pass, which logs its losses.
        idle = not any(weight.requires_grad for weight in model.parameters())
        dummy = torch.nn.Parameter(resident(torch.zeros(())))
        if idle:
            model.register_parameter("dummy", dummy)
        job = Job(
            name,
            model,
            dataclasses.replace(model.recipe, epochs=1 if idle else epochs_of(model, attack, self.pairs, published)),
            loss=lambda messages, targets: losses(messages, targets).mean() + (0 * dummy if idle else 0),
            dev_loss=lambda: infer(losses, dev.messages, dev_targets).mean().item(),
            capturable=model.capturable,
            compiled=model.compiled,
            context=self.blamed,
        )
        self.course = Course(name, len(messages), lambda rows, _: (messages[rows], targets[rows]), [job])

    def redraw(self, messages: Tensor) -> np.ndarray:
        """The attacker's uint8 images (n, 32, 32, 3)."""

        def draw(chunk: Tensor) -> Tensor:
            return (self.model(self.zscore(chunk)).clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1)

        with self.blamed():
            return infer(draw, messages).cpu().numpy()
