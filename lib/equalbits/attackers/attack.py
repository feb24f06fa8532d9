"""One attack: from pairs of message and image to a trained attacker, and from there to redrawn images."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from equalbits.attackers.base import Attacker
from equalbits.models.acceleration import accelerate
from equalbits.study.plugins import OwnCode, blamed, typed
from equalbits.study.settings import AttackSettings
from equalbits.train import Job, Loader, seeded
from equalbits.train.device import infer, place, resident

MIN_STEPS = 300
BLOCK = 2**26  # values; no more of the messages than this are ever held a second time, as floats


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


def epochs_of(kind: Attacker | type[Attacker], attack: AttackSettings, pairs: int, published: bool) -> int:
    """An attacker's own epochs are set for 20,000 pairs, and would leave it untrained on a few hundred."""
    enough = 0 if published or attack.pairs else MIN_STEPS // max(1, pairs // kind.recipe.batch)
    return attack.attacker.epochs or max(min(kind.recipe.epochs, kind.most_pairs // pairs), enough, 1)


class Attack:
    """An attacker with its pairs. `own` are its images without the shifted copies that it queries with."""

    history: dict[str, Any]  # of its training, once that is done

    def __init__(
        self,
        name: str,
        kind: type[Attacker],
        settings: AttackSettings,
        pairs: Pairs,
        dev: Pairs,
        own: Tensor,
        seed: int,
        code: OwnCode | None = None,
        encoder: Callable[[], Callable[[Tensor], Tensor]] | None = None,
    ) -> None:
        self.name, self.settings, self.blamed = name, settings, lambda: blamed(name, code)
        with self.blamed(), seeded(seed, name):
            if count := settings.pairs:
                # Pairs come in the order images, mirror images, queries; a curve's attacker owns no more than it uses.
                pairs, own = (
                    Pairs(pairs.messages[:count], pairs.images[:count]),
                    own[:count] if count < len(own) else own,
                )
            if settings.role == "shuffled":
                pairs, dev = (
                    Pairs(p.messages[resident(torch.randperm(len(p.images)))], p.images) for p in (pairs, dev)
                )
            self.pairs, self.dev, messages, size = pairs, dev, pairs.messages, tuple(own.shape[1:3])
            self.read: Callable[[Tensor], Tensor] = (
                ZScore(messages) if kind.scales and not kind.reads_bits else (lambda same: same)
            )
            model = kind.make(tuple(messages.shape[1:]), size, **typed(kind, settings.attacker.options))
            self.model = place(model if code else accelerate(model)).eval()
            if kind.white_box:
                if not encoder:
                    raise ValueError("it needs the client's encoder, which only a study has")
                encode, told = encoder(), float(settings.role != "shuffled")  # a control must have nothing to find
                model.encoder = lambda images: self.read(encode(images)) * told
            # No built-in attacker needs a second copy of all its long messages.
            model.prepare(
                self.read(messages if code or kind.reads_all or messages[0].numel() <= 256 else messages[:256]), own
            )
            drawn = infer(model, self.read(messages[:2]))
            if drawn.shape[1:] != (3, *size) or drawn.abs().max() > 20:
                found = f"shape {tuple(drawn.shape[1:])} with values up to {drawn.abs().max():.3g}"
                raise ValueError(f"an attacker returns images of shape {(3, *size)} in [0, 1], not {found}")
        # An attacker that `prepare` fits whole has nothing to learn. It makes a short idle pass, which logs its losses.
        self.idle = not any(weight.requires_grad for weight in model.parameters())
        if self.idle:
            model.register_parameter("dummy", torch.nn.Parameter(resident(torch.zeros(()))))

    def job(self, loss: Callable[[Tensor], Tensor] = torch.mean, published: bool = False) -> Job:
        """`loss` turns each image's squared error into what is minimised. The epoch with the lowest on dev is kept."""
        model, messages = self.model, self.pairs.messages
        with self.blamed():
            targets, dev_targets = model.targets(self.pairs.images), model.targets(self.dev.images)

        def errors(messages: Tensor, targets: Tensor) -> Tensor:
            return model.errors(self.read(messages), targets)

        epochs = 1 if self.idle else epochs_of(model, self.settings, len(messages), published)
        return Job(
            self.name,
            model,
            dataclasses.replace(model.recipe, epochs=epochs),
            Loader(
                self.name,
                min(len(messages), 256) if self.idle else len(messages),
                lambda rows, _: (messages[rows], targets[rows]),
            ),
            loss=lambda *batch: loss(errors(*batch)) + (0 * model.get_parameter("dummy") if self.idle else 0),
            dev_loss=lambda: loss(infer(errors, self.dev.messages, dev_targets)).item(),
            capturable=model.capturable,
            compiled=model.compiled,
            context=self.blamed,
        )

    @torch.no_grad()
    def tune(self) -> None:
        with self.blamed():
            if type(self.model).tune is not Attacker.tune:
                self.model.tune(self.read(self.dev.messages), self.dev.images)

    def redraw(self, messages: Tensor) -> np.ndarray:
        """The attacker's uint8 images (n, height, width, 3)."""

        def draw(chunk: Tensor) -> Tensor:
            return (self.model(self.read(chunk)).clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1)

        with self.blamed():
            return infer(draw, messages).cpu().numpy()
