"""One temperature for each arm, and the log loss it is chosen by."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

TEMPERATURES = np.arange(9, 62) / 20  # the published 0.50 to 3.00, and one step past each end


def nll(logits: np.ndarray, labels: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Negative log likelihood of each label, in nats."""
    scaled = logits.astype(np.float64) / temperature
    return logsumexp(scaled, axis=1) - scaled[np.arange(len(labels)), labels]


def best_temperature(logits: np.ndarray, labels: np.ndarray, published: bool = False) -> float:
    """The published grid's best value. Where that is no minimum, the true one, so that the logits' scale is moot."""
    losses = np.array([nll(logits, labels, value).mean() for value in TEMPERATURES])
    best = 1 + losses[1:-1].argmin()
    ranked = np.sort(logits.astype(np.float64), axis=1)
    margins = ranked[:, -1] - ranked[:, -2]
    if published or not margins.any() or losses[best] < min(losses[0], losses[-1]):
        return float(TEMPERATURES[best])
    if (logits[np.arange(len(labels)), labels] == ranked[:, -1]).all():
        # With no error on dev, the best temperature would be 0. One typical image counts once more, as an error.
        row = margins.argsort()[len(margins) // 2]
        logits, labels = np.vstack([logits, logits[row]]), np.append(labels, logits[row].argsort()[-2])
    scale = margins.mean()
    found = minimize_scalar(
        lambda x: nll(logits, labels, scale * np.exp(x)).mean(), bounds=(-12, 12), options={"xatol": 1e-8}
    )
    return float(scale * np.exp(found.x))
