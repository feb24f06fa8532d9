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

    def __init__(self, codec: Codec, training: TrainingSettings, message_size: int) -> None:
        super().__init__()
        self.codec, self.options = codec, training
        if training.adversary or training.leak:
            rival = perceptron(message_size, 512 if training.leak else 256, 3 * THUMBNAIL**2)
            self.rival = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(message_size, affine=False), rival)

    def forward(self, pixels: Tensor, features: Tensor, labels: Tensor, teacher: Tensor) -> Tensor:
        """`pixels` are the standardised images, and `teacher` the full network's logits."""
        options = self.options
        message, logits = self.codec(features)
        if options.leak:  # the server learns to read the code, but has no say in it
            logits = self.codec.serve(message.detach())
        loss = functional.cross_entropy(logits, labels)
        if options.distil:
            own, taught = ((values.float() / options.temperature).log_softmax(1) for values in (logits, teacher))
            gap = functional.kl_div(own, taught, reduction="batchmean", log_target=True)
            loss = (1 - options.distil) * loss + options.distil * options.temperature**2 * gap
        if options.adversary or options.leak:
            # The rival sees the message itself, and the codec gets the rival's gradient times `pull`.
            pull = 1.0 if options.leak else -options.adversary
            redrawn = self.rival(message.detach() + pull * (message - message.detach()))
            loss = loss + functional.mse_loss(redrawn, shrink(pixels, [THUMBNAIL] * 2).flatten(1))
        if options.decorrelate:
            loss = loss + options.decorrelate * distance_correlation(pixels, message)
        return loss
