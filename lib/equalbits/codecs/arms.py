"""An arm is a codec behind a client. This trains arms, fits them, picks among candidates and sends their messages."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from equalbits import wire
from equalbits.codecs import BUILT_IN
from equalbits.codecs.base import Codec, Pretrained, Sample, Setup, restore
from equalbits.codecs.calibration import best_temperature, nll
from equalbits.codecs.objectives import Objective
from equalbits.datasets.splits import Split
from equalbits.models.acceleration import accelerate, stock
from equalbits.models.layers import macs
from equalbits.models.published import augmented
from equalbits.models.split import SplitModel, fingerprint, state
from equalbits.study.plugins import OwnCode, blamed, typed
from equalbits.study.settings import MAX_BITS, TrainingSettings
from equalbits.train import Job, Loader, Recipe, seeded
from equalbits.train.device import infer, place, resident

PRETRAINED_PACE = 0.3  # 3e-4 beside 1e-3
CLOSE_ACCURACY = 0.002
CHUNK = 1024  # images of 32×32 pixels; always a multiple of 8, so that packed chunks join
TIMED, WARM_UP = 15, 3  # images


@dataclass
class Splits:
    """Task and dev, with the shared client's output on them kept for every arm that asks."""

    task: Sample
    dev: Sample

    @classmethod
    def of(cls, client: nn.Module, task: Split, dev: Split) -> "Splits":
        return cls(Sample(client, task), Sample(client, dev))

    def forget(self) -> None:
        """Free the kept features, which are the largest thing in memory."""
        self.task, self.dev = (Sample(sample.client, sample.split) for sample in (self.task, self.dev))

    def through(self, client: nn.Module) -> "Splits":
        return self if client is self.task.client else Splits.of(client, self.task.split, self.dev.split)


def batch_size(network: SplitModel) -> int:
    """A pretrained model comes with larger images, and fewer of them."""
    return 32 if network.pretrained else 128


def _described(subject: str, options: dict[str, Any], training: TrainingSettings) -> str:
    details = options | training.model_dump(exclude_defaults=True, exclude={"epochs"})
    return " ".join(
        [subject, *(f"{key}={value}" for key, value in sorted(details.items())), f"epochs={training.epochs}"]
    )


class Arm:
    """One candidate of one arm in one seed. Its first weights depend only on the seed and on `start`."""

    def __init__(
        self,
        name: str,
        kind: type[Codec],
        options: dict[str, Any],
        setup: Setup,
        training: TrainingSettings,
        seed: int,
        own: OwnCode | None = None,
        published: bool = False,
    ) -> None:
        self.own, self.published = own, published
        self.name, self.options, self.training, self.seed = name, options, training, seed
        self.again: Callable[[], Arm] = lambda: Arm(name, kind, options, setup, training, seed, own, published)
        with self.blamed():
            checked, built_in = typed(kind, options), kind in BUILT_IN.values()
            given = setup if built_in else Setup(stock(setup.network), setup.cap, setup.server)
            with seeded(seed):
                head = kind(given, **checked).learned()[0]
            # A subclass may train otherwise, so it starts from the same weights but shares no training.
            self.shares = bool(head) and built_in
            self.start = _described(head or name, {} if head else checked, training)
            self.learns = self.start if self.shares else _described(name, checked, training)
            with seeded(seed, self.start):
                self.codec = place(kind(given, **checked)).eval()
            if built_in:
                accelerate(self.codec)
            widths = self.codec.widths = [int(width) for width in self.codec.widths]
            if not widths or not all(1 <= width <= wire.MAX_WIDTH for width in widths):
                raise ValueError(f"`widths` must list each field's bits, from 1 to {wire.MAX_WIDTH}")
            self.bits, cap = sum(widths), setup.cap or MAX_BITS
            if self.bits > cap:
                raise ValueError(
                    f"its format takes {self.bits} bits, over its cap of {cap}; shrink it or raise the cap"
                )
            if self.codec.reads_images and training.end_to_end:
                raise ValueError("it reads the image, so it cannot train a client of its own; remove `end_to_end`")
        copied = {"client": accelerate(Pretrained(setup.network.client)).eval()} if training.end_to_end else {}
        self.client: nn.Module = copied.get("client", setup.network.client)
        self.front = nn.Identity() if self.codec.reads_images else self.client  # what stands before `encode`
        self.trained_behind = self.client if head else self.front  # a head reads features, whatever `encode` does
        self.whole = nn.ModuleDict(copied | {"codec": self.codec})
        self.learned = nn.ModuleDict(copied | {"codec": self.codec.learned()[1]}) if self.shares else self.whole
        self.trains = training.epochs > 0 and any(weight.requires_grad for weight in self.learned.parameters())

    def blamed(self) -> Any:
        return blamed(f"Arm {self.name}", self.own)

    @torch.no_grad()
    def prepare(self, splits: Splits) -> None:
        with self.blamed(), seeded(self.seed, self.start, "prepare"):
            self.codec.prepare((splits.through(self.front) if self.codec.reads_images else splits).task)

    def job(self, splits: Splits, batches: Loader, secret: np.ndarray | None = None) -> Job:
        self.prepare(splits)
        front, network = self.trained_behind, self.codec.setup.network
        with self.blamed(), seeded(self.seed, self.start, "rival"):
            size = infer(lambda images: self.codec(front(images))[0], splits.dev.split.images[:2])[0].numel()
            objective = place(Objective(self.codec, self.training, size, None if secret is None else resident(secret)))

        def loss(images: Tensor, pixels: Tensor, features: Tensor, *known: Tensor) -> Tensor:
            return objective(
                pixels, features if front is self.client and not self.training.end_to_end else front(images), *known
            )

        model, rate = nn.ModuleList([objective, self.learned]), self.training.rate
        copied = [weight for part in model.modules() if isinstance(part, Pretrained) for weight in part.parameters()]
        recipe = Recipe("adamw", self.training.epochs, rate, 1e-4, batch=batch_size(network))
        return Job(
            self.learns,
            model,
            recipe,
            batches,
            loss,
            rates=dict.fromkeys(copied, PRETRAINED_PACE * rate),
            capturable=self.codec.capturable,
            stock=network.pretrained,
            context=self.blamed,
        )

    @torch.no_grad()
    def fit(self, weights: dict[str, np.ndarray] | None, splits: Splits) -> dict[str, Any]:
        """Take the trained weights and fit the rest. Returns how the candidate does on dev, through the wire."""
        if weights is None:
            self.prepare(splits)
        else:
            restore(self.learned, weights)
        frozen, splits = fingerprint(self.client), splits.through(self.front)
        with self.blamed(), seeded(self.seed, self.name, "fit"):
            self.codec.fit(splits.task, splits.dev)
            self.fitted, images = state(self.whole), splits.dev.split.images
            messages = wire.Messages.of(splits.dev.apply(self.codec.encode).cpu().numpy(), *self.format)
            self._check_alone(infer(self.front, images[: 8 if self.codec.reads_images else 32]))
            logits, predictions = self.answer(messages)
            labels, longest = splits.dev.labels.cpu().numpy(), messages.sizes.argmax()
            message = infer(self.codec.decode, messages[longest : longest + 1])
            temperature = best_temperature(logits, labels, self.published)
            return {
                "options": self.options,
                "bits": self.bits,
                "dev_accuracy": float((predictions == labels).mean()),
                "dev_nll": float(nll(logits, labels, temperature).mean()),
                "client_macs": macs(lambda image: self.codec.encode(self.front(image)), resident(images[:1])),
                "server_macs": macs(self.codec.serve, message),
                "client_frozen": frozen,
            }

    @property
    def format(self) -> tuple[list[int], bool]:
        """The fields' widths, and whether a message may stop early."""
        return self.codec.widths, self.codec.varies

    def transmit(self, features: Tensor) -> wire.Messages:
        with self.blamed():
            return wire.Messages.of(infer(self.codec.encode, features).cpu().numpy(), *self.format)

    def latency(self, images: np.ndarray) -> float:
        """Milliseconds from one image to its bytes on this machine: a mean over images of the faster of two tries."""

        def seconds(row: int) -> float:
            start = time.perf_counter()
            self.transmit(infer(self.front, images[row : row + 1]))
            return time.perf_counter() - start

        rows = np.linspace(0, len(images) - 1, WARM_UP + TIMED).astype(int)
        with seeded(0):
            return 1000 * float(np.mean([min(seconds(row), seconds(row)) for row in rows][WARM_UP:]))

    def _check_alone(self, features: Tensor) -> None:
        """A saved copy must read the same from the bits, and no image may lean on the rest of its batch."""
        copy, half = self.again(), len(features) // 2
        restore(copy.whole, self.fitted)
        with seeded(0):
            sent = self.transmit(features)
            expected = self.answer(sent)[0]
        with seeded(0):
            resent = copy.transmit(torch.cat([features[:half], features[half:].flip(1) + 1]))
            answered = copy.answer(sent)[0]
        if not np.array_equal(sent[:half], resent[:half]) or not np.allclose(expected, answered, atol=1e-4):
            raise ValueError(
                "its messages do not round-trip. Keep what it fits in tensor attributes, not in arrays or numbers, "
                "and let each message depend on one image alone"
            )

    def _decoded(self, fields: Tensor) -> Tensor:
        message = self.codec.decode(fields)
        return message if self.codec.sends_pictures else message.float()

    def received(self, messages: wire.Messages) -> Tensor:
        """What attackers read: the decoded messages. Where lengths vary, the length is a last channel or element."""

        def read(fields: Tensor, lengths: Tensor) -> Tensor:
            message = self._decoded(fields)
            if not self.codec.varies:
                return message
            message, share = message.flatten(1) if message.ndim != 4 else message, 255 * lengths / self.bits
            return torch.cat(
                [message, share.view(-1, *[1] * (message.ndim - 1)).expand_as(message[:, :1]).to(message)], 1
            )

        with self.blamed():
            return infer(read, messages, messages.sizes)

    def encoder(self) -> Callable[[Tensor], Tensor]:
        """What a white-box attacker holds: from images (n, 3, height, width) in [0, 1] to what it would overhear.

        The values are exact. The gradient is that of the codec's `relaxed`, where that has the same shape, or else 0.
        """
        copy, front = self.again(), stock(self.front).requires_grad_(False)
        restore(copy.whole, state(self.whole))
        copy.codec.requires_grad_(False)

        def encode(images: Tensor) -> Tensor:
            inputs = 255 * images.permute(0, 2, 3, 1)
            with copy.blamed():
                features = inputs.round().byte() if copy.codec.reads_images else front(inputs)
                exact = copy.received(copy.transmit(features.detach())).float()
                smooth = exact if copy.codec.reads_images else copy.codec.relaxed(features)
            return exact + 0 * images.sum() + (smooth - smooth.detach() if smooth.shape == exact.shape else 0)

        return encode

    def answer(self, messages: wire.Messages) -> tuple[np.ndarray, np.ndarray]:
        """The server's logits and predictions."""
        predictions = []

        def serve(fields: Tensor) -> Tensor:
            logits = self.codec.serve(message := self._decoded(fields))
            if logits.shape != (len(fields), self.codec.setup.classes) or not logits.isfinite().all():
                found = f"shape {tuple(logits.shape[1:])}" if logits.isfinite().all() else "NaN or infinity"
                raise ValueError(f"`serve` must give a finite logit for each of the study's classes, not {found}")
            predictions.append(self.codec.predict(message, logits))
            return logits

        with self.blamed():
            return infer(serve, messages).cpu().numpy(), torch.cat(predictions).cpu().numpy()


def loader(arms: list[Arm], network: SplitModel, task: Split, mirror: bool) -> Loader:
    """One pass of the frozen client feeds every arm. The batches depend on the seed alone, not on who is fed."""
    drawn, taught = augmented("arms", task, mirror), any(arm.training.distil for arm in arms)

    def batch(rows: Tensor, noise: Tensor) -> tuple[Tensor, ...]:
        images, labels = drawn.batch(rows, noise)
        features = network.client(images)
        return images, network.standardise(images), features, labels, network.tail(features) if taught else labels, rows

    return Loader(drawn.name, drawn.size, batch)


def choose(trials: list[dict[str, Any]], accuracy_first: bool) -> int:
    """The candidate with the lowest dev NLL, among those within 0.2 points of the best accuracy if that comes first."""
    enough = max(trial["dev_accuracy"] for trial in trials) - CLOSE_ACCURACY - 1e-12 if accuracy_first else 0
    return min(range(len(trials)), key=lambda n: (trials[n]["dev_accuracy"] < enough, trials[n]["dev_nll"]))


def checksum(messages: wire.Messages) -> str:
    """SHA-256 of the unpacked fields, to set beside that of the fields that were encoded."""
    total = hashlib.sha256()
    for start in range(0, len(messages), CHUNK):
        total.update(messages[start : start + CHUNK].data)
    return total.hexdigest()


def send(arms: list[Arm], images: np.ndarray, part: str) -> list[tuple[wire.Messages, dict[str, Any]]]:
    """Each arm's messages for some images, with what checks V3 and V4 need. A shared client runs once."""
    streams: list[list[wire.Messages]] = [[] for _ in arms]
    sent, step = [hashlib.sha256() for _ in arms], max(8, CHUNK * 32 * 32 * 3 // images[0].size // 8 * 8)
    for start in range(0, len(images) if arms else 0, step):
        features = {front: infer(front, images[start : start + step]) for front in {arm.front for arm in arms}}
        for arm, stream, total in zip(arms, streams, sent, strict=True):
            with arm.blamed(), seeded(arm.seed, arm.name, part, start):
                fields = infer(arm.codec.encode, features[arm.front]).cpu().numpy()
                stream.append(wire.Messages.of(fields, *arm.format))
            total.update(fields.astype(np.int64, order="C").data)
    known = ({"count": len(images), "sent": total.hexdigest()} for total in sent)
    return [
        (wire.Messages.joined(stream), facts | {"client": fingerprint(arm.client)})
        for arm, stream, facts in zip(arms, streams, known, strict=True)
    ]
