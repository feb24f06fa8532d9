"""What a codec is trained for: cross-entropy, and the options that add to it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from equalbits.codecs.base import Codec
from equalbits.models.layers import perceptron, shrink
from equalbits.study.settings import TrainingSettings

THUMBNAIL = 8  # the side of the picture that the built-in rival redraws; a short message holds no finer detail


def distance_correlation(first: Tensor, second: Tensor) -> Tensor:
    """Sample distance correlation of two batches of rows: 0 if independent, 1 if one is a scaled copy of the other."""

    def centred(rows: Tensor) -> Tensor:
        rows = rows.flatten(1).float()
        gram = rows @ rows.T
        # The constant keeps the root's gradient finite where two rows are equal.
        distance = ((gram.diag()[:, None] + gram.diag() - 2 * gram).clamp(min=0) + 1e-6).sqrt()
        return distance - distance.mean(0) - distance.mean(1, keepdim=True) + distance.mean()

    with torch.autocast(first.device.type, enabled=False):
        a, b = centred(first), centred(second)
        return ((a * b).mean() / (a.square().mean() * b.square().mean() + 1e-12).sqrt()).clamp(min=1e-12).sqrt()


class Objective(nn.Module):
    """The loss of one codec. Its rival decoder is thrown away: leakage is judged by attackers trained afresh."""

    def __init__(
        self, codec: Codec, training: TrainingSettings, message_size: int, secret: Tensor | None = None
    ) -> None:
        """`secret` has the value of each task image that the adversary is after, or a negative number."""
        super().__init__()
        self.codec, self.options, self.secret = codec, training, secret
        if secret is not None:
            self.rarity = 1 / secret[secret >= 0].bincount().clamp(min=1)
            self.scale = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(message_size, affine=False))
            self.reader = perceptron(message_size + codec.setup.classes, 256, len(self.rarity))
        elif training.adversary or training.leak:
            rival = perceptron(message_size, 512 if training.leak else 256, 3 * THUMBNAIL**2)
            self.rival = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(message_size, affine=False), rival)

    def _hiding(self, message: Tensor, labels: Tensor, values: Tensor) -> Tensor:
        """A rival learns to read the secret from message and label, and the codec learns to leave it undecided."""
        inputs = torch.cat([self.scale(message.float()), functional.one_hot(labels, self.codec.setup.classes)], 1)
        weights, values = self.rarity[values.clamp(min=0)] * (values >= 0), values.clamp(min=0)
        reading = functional.cross_entropy(self.reader(inputs.detach()).float(), values, reduction="none")
        fixed = {name: weight.detach() for name, weight in self.reader.named_parameters()}
        sure = -torch.func.functional_call(self.reader, fixed, inputs).float().log_softmax(1).mean(1)
        return ((reading + self.options.adversary * sure) * weights).sum() / (weights.sum() + 1e-12)

    def forward(
        self, pixels: Tensor, features: Tensor, labels: Tensor, teacher: Tensor, rows: Tensor | None = None
    ) -> Tensor:
        """`pixels` are the standardised images, `teacher` the full network's logits, `rows` their places in task."""
        options = self.options
        message, logits = self.codec(features)
        if options.leak:  # the server learns to read the code, but has no say in it
            logits = self.codec.serve(message.detach())
        loss = functional.cross_entropy(logits, labels)
        if options.distil:
            own, taught = ((values.float() / options.temperature).log_softmax(1) for values in (logits, teacher))
            gap = functional.kl_div(own, taught, reduction="batchmean", log_target=True)
            loss = (1 - options.distil) * loss + options.distil * options.temperature**2 * gap
        if self.secret is not None:
            loss = loss + self._hiding(message, labels, self.secret[rows])
        elif options.adversary or options.leak:
            # The rival sees the message itself, and the codec gets the rival's gradient times `pull`.
            pull = 1.0 if options.leak else -options.adversary
            redrawn = self.rival(message.detach() + pull * (message - message.detach()))
            loss = loss + functional.mse_loss(redrawn, shrink(pixels, [THUMBNAIL] * 2).flatten(1))
        if options.decorrelate:
            loss = loss + options.decorrelate * distance_correlation(pixels, message)
        return loss
