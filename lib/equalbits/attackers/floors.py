"""What an attacker draws who has no message, or knows only an image's group."""

import numpy as np
import torch

from equalbits.attackers.scores import Images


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
    members = (targets if (inside := groups == group).all() else targets[inside] for group in known)
    return np.stack([best_guess(images if len(images) else targets, log) for images in members])[places]
