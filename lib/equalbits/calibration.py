"""One temperature for each arm, and the log loss it is chosen by."""

import numpy as np
from scipy.special import logsumexp

TEMPERATURES = np.arange(10, 61) / 20


def nll(logits: np.ndarray, labels: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Negative log likelihood of each label, in nats."""
    scaled = logits.astype(np.float64) / temperature
    return logsumexp(scaled, axis=1) - scaled[np.arange(len(labels)), labels]


def best_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(TEMPERATURES[np.argmin([nll(logits, labels, value).mean() for value in TEMPERATURES])])
