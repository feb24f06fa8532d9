"""How close a redrawn image is to its original. Images are uint8."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from equalbits.train.device import infer, resident

Images = np.ndarray  # (n, height, width, 3)
Scores = np.ndarray  # (n,), float64


def _by_chunks(score: Callable[[Tensor, Tensor], Tensor], rebuilt: Images, original: Images, chunk: int) -> Scores:
    """Score float64 maps (n, 3, height, width) in [0, 1], few enough at a time to stay in the CPU's cache."""
    chunk = max(1, chunk * 32 * 32 * 3 // original[0].size)  # it is given for the published size
    parts = (torch.from_numpy(images).permute(0, 3, 1, 2).split(chunk) for images in (rebuilt, original))
    return torch.cat(
        [score(a.contiguous().double() / 255, b.contiguous().double() / 255) for a, b in zip(*parts, strict=True)]
    ).numpy()


def psnr(rebuilt: Images, original: Images) -> Scores:
    """Peak signal-to-noise ratio of each image, in dB. A perfect copy counts as one value off by one level."""
    # Per image: pooling the errors first would let the worst images set the score.
    errors = _by_chunks(lambda a, b: (a - b).square().mean((1, 2, 3)), rebuilt, original, 64)
    return -10 * np.log10(errors.clip(1 / 255**2 / original[0].size))


def _window(side: int) -> Tensor:
    """A matrix that takes a row to its Gaussian mean at each place where the window fits."""
    offsets = torch.arange(side, dtype=torch.float64)[:, None] - torch.arange(5, side - 5)
    window = torch.exp(-(offsets**2) / (2 * 1.5**2)) * (offsets.abs() <= 5)
    return window / window.sum(0)


def ssim(rebuilt: Images, original: Images) -> Scores:
    """Structural similarity of each image, under an 11×11 Gaussian window with σ 1.5 at every place where it fits."""
    down, across = (_window(side) for side in original.shape[1:3])

    def score(a: Tensor, b: Tensor) -> Tensor:
        mean_a, mean_b, squares, product = (torch.stack([a, b, a * a + b * b, a * b]) @ across).mT.contiguous() @ down
        both, apart = mean_a * mean_b, mean_a.square() + mean_b.square()
        brightness = (2 * both + 0.01**2) / (apart + 0.01**2)
        return (brightness * (2 * (product - both) + 0.03**2) / (squares - apart + 0.03**2)).mean((1, 2, 3))

    return _by_chunks(score, rebuilt, original, 16)


def rank(rebuilt: Images, original: Images) -> Scores:
    """The place of each original among all originals by distance from its redrawn image. 1 is the nearest."""
    gallery = resident(original).flatten(1) - 127.5
    norms = gallery.square().sum(1)

    def place(images: Tensor, own: Tensor) -> Tensor:
        distance = torch.addmm(norms, images.flatten(1) - 127.5, gallery.T, alpha=-2)
        return 1 + (distance < distance.gather(1, own[:, None])).sum(1)

    return infer(place, rebuilt, np.arange(len(original)), chunk=512).cpu().numpy().astype(np.float64)


class Scorer:
    """Every score that a study asks for, against one set of originals. `embed` is the judge network's features."""

    def __init__(self, original: Images, ranked: bool = False, embed: Callable[[Tensor], Tensor] | None = None) -> None:
        self.original, self.ranked, self.embed = original, ranked, embed
        self.features: Tensor | None = None

    def __call__(self, rebuilt: Images) -> dict[str, Scores]:
        scores = {"psnr": psnr(rebuilt, self.original), "ssim": ssim(rebuilt, self.original)}
        if self.ranked:
            scores["rank"] = rank(rebuilt, self.original)
        if self.embed:
            self.features = infer(self.embed, self.original).cpu().double() if self.features is None else self.features
            alike = torch.cosine_similarity(infer(self.embed, rebuilt).cpu().double(), self.features)
            scores["feature_distance"] = 1 - alike.numpy()
        return scores
