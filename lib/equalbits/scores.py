"""How close a redrawn image is to its original, and how close one gets with no attack. Images are uint8."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from equalbits.device import infer, resident

Images = np.ndarray  # (n, 32, 32, 3)
Scores = np.ndarray  # (n,), float64


def _by_chunks(score: Callable[[Tensor, Tensor], Tensor], rebuilt: Images, original: Images, chunk: int) -> Scores:
    """Score float64 maps (n, 3, 32, 32) in [0, 1], few enough at a time to stay in the CPU's cache."""
    parts = (torch.from_numpy(images).permute(0, 3, 1, 2).split(chunk) for images in (rebuilt, original))
    return torch.cat(
        [score(a.contiguous().double() / 255, b.contiguous().double() / 255) for a, b in zip(*parts, strict=True)]
    ).numpy()


def psnr(rebuilt: Images, original: Images) -> Scores:
    """Peak signal-to-noise ratio of each image, in dB. A perfect copy counts as one value off by one level."""
    # Per image: pooling the errors first would let the worst images set the score.
    errors = _by_chunks(lambda a, b: (a - b).square().mean((1, 2, 3)), rebuilt, original, 64)
    return -10 * np.log10(errors.clip(1 / 255**2 / original[0].size))


def ssim(rebuilt: Images, original: Images) -> Scores:
    """Structural similarity of each image, under an 11×11 Gaussian window with σ 1.5 at every place where it fits."""
    offsets = torch.arange(32, dtype=torch.float64)[:, None] - torch.arange(5, 27)
    window = torch.exp(-(offsets**2) / (2 * 1.5**2)) * (offsets.abs() <= 5)
    window /= window.sum(0)

    def score(a: Tensor, b: Tensor) -> Tensor:
        mean_a, mean_b, squares, product = (torch.stack([a, b, a * a + b * b, a * b]) @ window).mT.contiguous() @ window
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


def best_guess(images: Images, log: bool = False) -> np.ndarray:
    """The one image nearest to all of these: their mean, or with `log` a minimum of their mean log MSE."""
    guess = images.mean(0)
    if log:
        rows = torch.from_numpy(images).flatten(1).float() - 127.5
        centre, norms = rows.mean(0), rows.square().sum(1)
        for _ in range(20):  # reweighted means: each step lowers the mean log error
            weights = 1 / (norms - 2 * rows @ centre + centre @ centre).clamp(min=1)
            centre = weights @ rows / weights.sum()
        guess = centre.numpy().reshape(guess.shape) + 127.5
    return np.rint(guess).astype(np.uint8)


def floor(targets: Images, groups: np.ndarray, asked: np.ndarray, log: bool = False) -> Images:
    """What an attacker draws who knows only an image's group: the best guess from its own targets in that group."""
    known, places = np.unique(asked, return_inverse=True)
    members = (targets[groups == group] for group in known)
    return np.stack([best_guess(images if len(images) else targets, log) for images in members])[places]


def floors(targets: Images, labels: np.ndarray, asked: np.ndarray, log: bool = False) -> dict[str, Images]:
    """F0, with no message, and FY, with the true label."""
    ending = "-log" if log else ""
    return {
        f"F0{ending}": floor(targets, 0 * labels, 0 * asked, log),
        f"FY{ending}": floor(targets, labels, asked, log),
    }
