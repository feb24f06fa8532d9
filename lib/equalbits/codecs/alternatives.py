"""What a device can do in place of sending features: answer by itself, send the picture, or choose for each image."""

import dataclasses

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits import pictures
from equalbits.codecs.base import Codec, Sample, Setup
from equalbits.codecs.heads import HEADS
from equalbits.codecs.symbolic import Label, Symbolic, bits_for
from equalbits.models.pretrained import classifier_job
from equalbits.train import Recipe, train
from equalbits.train.device import autocast, infer, place, resident
from equalbits.wire import UNSENT

CLASSIFIER = Recipe("adamw", epochs=20, rate=3e-3, decay=0.05, batch=32)
TRIED = 24  # dev images on which each side of a picture is tried
HINT = 1.0  # what the guess of an unsure head adds to that logit of the picture
CLOSE = 0.01  # of accuracy, that a cascade gives up by default


class Local(Label):
    """LOCAL: the whole network runs on the device, which sends its best class."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, head="full")


class Picture(Codec):
    """A small picture, which the server opens and gives to its own model under a new classifier."""

    reads_images = sends_pictures = varies = True
    kind: str

    def __init__(self, setup: Setup, side: int | None = None) -> None:
        super().__init__(setup)
        size, make = setup.network.size, pictures.FORMATS[self.kind]
        if setup.bits < make.least:
            raise ValueError(
                f"its cap must be at least {make.least} bits, which the smallest {self.kind} picture takes"
            )
        if side is not None and not 1 <= side <= max(size):
            raise ValueError(f"side must be from 1 to {max(size)}, the images' longer side")
        self.largest, self.given = make(size, setup.bits, side or max(size)), side is not None
        self.side, self.widths = torch.tensor(self.largest.side), self.largest.widths

    @property
    def format(self) -> pictures.Format:
        return dataclasses.replace(self.largest, side=int(self.side)) if self.varies else self.largest

    def describe(self) -> str:
        rows, columns = self.format.scaled(self.format.sides[0])
        how = f"as {self.kind} at the highest quality that fits" if self.varies else f"at {self.widths[0]} bits a value"
        return (
            f"The client shrinks the image to {columns}×{rows} pixels and sends it {how}. The server enlarges it and "
            "runs its own frozen model, under a linear classifier that has learned from such pictures of task."
        )

    def meanings(self) -> list[str]:
        return [f"{'byte' if self.varies else 'value'} {index} of the picture" for index in range(len(self.widths))]

    def _best_side(self, images: np.ndarray) -> int:
        """The side whose pictures are nearest to these images. The error falls and then rises as the side shrinks."""
        errors = {}
        for side in self.largest.sides:
            form = dataclasses.replace(self.largest, side=side)
            errors[side] = sum(np.log1p(np.square(form.read(form.write(x)) - 1.0 * x).mean()) for x in images)
            if errors[side] > min(errors.values()) + 0.05 * len(images):
                break
        return min(errors, key=errors.__getitem__)

    def fit(self, task: Sample, dev: Sample) -> None:
        if self.varies and not self.given:
            self.side = torch.tensor(self._best_side(dev.split.images[:: -(-len(dev.split.images) // TRIED)]))

        def embed(images: Tensor) -> Tensor:
            with autocast(stock=True):  # these only train the classifier, so they take the faster precision
                return self._embed(self.decode(self.encode(images))).float()

        features = infer(embed, task.split.images)
        classifier = place(nn.Linear(features.shape[1], self.setup.classes))
        with torch.enable_grad():
            list(train([classifier_job("picture classifier", classifier, CLASSIFIER, (features, task.labels))], 0))
        self.weight, self.bias = classifier.weight.detach(), classifier.bias.detach()

    def encode(self, images: Tensor) -> Tensor:
        fields, form = np.full((len(images), len(self.widths)), UNSENT), self.format
        for row, pixels in zip(fields, images.cpu().numpy(), strict=True):
            sent = form.write(pixels)
            row[: len(sent)] = sent
        return resident(fields)

    def decode(self, fields: Tensor) -> Tensor:
        """The opened pictures, as uint8 (n, 3, height, width)."""
        form = self.format
        return resident(np.stack([form.read(row[row != UNSENT]) for row in fields.cpu().numpy()])).permute(0, 3, 1, 2)

    def _embed(self, message: Tensor) -> Tensor:
        return (self.setup.server or self.setup.network).embed(message.permute(0, 2, 3, 1))

    def serve(self, message: Tensor) -> Tensor:
        return functional.linear(self._embed(message), self.weight, self.bias)


class RawPicture(Picture):
    kind, varies = "PIXELS", False


class JpegPicture(Picture):
    kind = "JPEG"


class WebPPicture(Picture):
    kind = "WEBP"


PICTURES = {codec.kind: codec for codec in (RawPicture, JpegPicture, WebPPicture)}


class Cascade(Symbolic):
    """CASCADE: the head's class where the head is sure. Elsewhere a picture follows, and the first field says so."""

    reads_images = sends_pictures = varies = True
    accuracy_first = True

    def __init__(
        self,
        setup: Setup,
        head: str | None = None,
        long: str = "WEBP",
        side: int | None = None,
        accuracy: float | None = None,
    ) -> None:
        super().__init__(setup, head)
        if long not in PICTURES:
            raise ValueError(f"long must be one of {', '.join(PICTURES)}, not {long!r}")
        if accuracy is not None and not 0 < accuracy <= 1:
            raise ValueError("accuracy must be a share from 0 to 1, such as 0.9")
        first = bits_for(2 * self.classes)
        self.long, self.wanted = PICTURES[long](dataclasses.replace(setup, cap=setup.bits - first), side), accuracy
        self.widths = [first, *self.long.widths]

    def describe(self) -> str:
        return (
            f"The client runs {HEADS[self.kind]}. If its best logit leads the next by over {self.threshold:.3g}, a "
            f"threshold chosen on dev, it sends that class alone. Otherwise it sends the class plus "
            f"{self.classes}, and then a picture. {self.long.describe()} It adds {HINT:g} to the logit of "
            "the head's class."
        )

    def meanings(self) -> list[str]:
        return [f"best class, plus {self.classes} if a picture follows", *self.long.meanings()]

    def values(self) -> list[int]:
        return [2 * self.classes, *self.long.values()]

    def _guess(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The head's best class, and its lead over the next."""
        best, classes = self.head(self.setup.network.client(images)).topk(2)
        return classes[:, 0], best[:, 0] - best[:, 1]

    def _consult(self, pictures: Tensor, guesses: Tensor) -> Tensor:
        return self.long.serve(pictures) + HINT * functional.one_hot(guesses, self.classes)

    def fit(self, task: Sample, dev: Sample) -> None:
        self.long.fit(task, dev)
        guesses, leads = infer(lambda images: torch.stack(self._guess(images), 1), dev.features).unbind(1)
        logits = infer(self._consult, infer(self.long.decode, infer(self.long.encode, dev.features)), guesses.long())
        # Sending pictures for the k least sure images, for each k. The smallest k that is accurate enough wins.
        (leads, order), alone = leads.sort(stable=True), (guesses == dev.labels).long()
        gains = functional.pad(((logits.argmax(1) == dev.labels).long() - alone)[order].cumsum(0), (1, 0))
        accuracy = (alone.sum() + gains).cpu().double() / len(leads)
        enough = min(self.wanted, accuracy.max().item()) if self.wanted else accuracy.max().item() - CLOSE
        between = functional.pad(leads, (1, 0), value=-1e9) / 2 + functional.pad(leads, (0, 1), value=1e9) / 2
        self.threshold = between[int((accuracy >= enough).long().argmax())].clamp(min=-1)
        sure = order[leads > self.threshold]
        pairs = guesses[sure].long() * self.classes + dev.labels[sure]
        counts = pairs.bincount(minlength=self.classes**2).view(self.classes, -1) + 1 / self.classes
        counts += torch.eye(self.classes, device=counts.device) * (counts.amax(1) - counts.diag() + 1)
        self.table = (counts / counts.sum(1, keepdim=True)).log()
        members = (task.split.images[task.split.labels == label] for label in range(self.classes))
        means = np.stack([images.mean(0) if len(images) else task.split.images[0] * 0 for images in members])
        self.means = resident(np.rint(means).astype(np.uint8)).permute(0, 3, 1, 2).contiguous()

    def first(self, images: Tensor) -> Tensor:
        """The first field of each message."""
        guesses, leads = self._guess(images)
        return (guesses + self.classes * (leads <= self.threshold))[:, None]

    def encode(self, images: Tensor) -> Tensor:
        fields = functional.pad(self.first(images), (0, len(self.long.widths)), value=UNSENT)
        if (unsure := fields[:, 0] >= self.classes).any():
            fields[unsure, 1:] = self.long.encode(images[unsure])
        return fields

    def decode(self, fields: Tensor) -> Tensor:
        """uint8 maps: the picture, or else the mean image of the class, and then the first field's two bytes."""
        first = fields[:, 0]
        drawn = self.means[first % self.classes]
        if (unsure := first >= self.classes).any():
            drawn[unsure] = self.long.decode(fields[unsure, 1:])
        planes = torch.stack([first // 256, first % 256], 1).byte()[:, :, None, None]
        return torch.cat([drawn, planes.expand(-1, -1, *drawn.shape[2:])], 1)

    def serve(self, message: Tensor) -> Tensor:
        first = message[:, 3, 0, 0].long() * 256 + message[:, 4, 0, 0].long()
        logits = self.table[first % self.classes]
        if (unsure := first >= self.classes).any():
            logits[unsure] = self._consult(message[unsure, :3], first[unsure] - self.classes)
        return logits
