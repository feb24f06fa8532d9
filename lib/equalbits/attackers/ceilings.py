"""What no attacker can beat on some images, given one message for each and nothing else."""

import numpy as np

from equalbits.attackers.scores import Images
from equalbits.rules import DISTINCT


def nearly_all_differ(identities: np.ndarray) -> bool:
    return len(np.unique(identities)) > DISTINCT * len(identities)


def of_images(identities: np.ndarray, images: Images) -> float | None:
    """The pooled PSNR of each distinct message's mean image, which has the lowest squared error of any table."""
    if nearly_all_differ(identities):
        return None
    order, error = identities.argsort(kind="stable"), 0.0
    for rows in np.split(order, np.flatnonzero(np.diff(identities[order])) + 1):
        total, squares = np.zeros(images[0].size), 0.0
        for some in np.array_split(rows, -(-len(rows) // 64)):
            values = images[some].reshape(len(some), -1).astype(np.float64)
            total, squares = total + values.sum(0), squares + float(np.vdot(values, values))
        error += squares - float(total @ total) / len(rows)
    return float(-10 * np.log10(max(error, len(images)) / images.size / 255**2))  # a perfect copy is one level off


def of_secret(identities: np.ndarray, labels: np.ndarray, values: np.ndarray) -> float | None:
    """The balanced accuracy of naming, for each message and label, the value with the largest share of itself there."""
    cases = np.unique(np.stack([identities, labels]), axis=1, return_inverse=True)[1].ravel()
    if nearly_all_differ(cases):
        return None
    (case, value), counts = np.unique(np.stack([cases, values]), axis=1, return_counts=True)
    np.maximum.at(best := np.zeros(cases.max() + 1), case, counts / np.bincount(values)[value])
    return float(best.sum() / len(np.unique(values)))
