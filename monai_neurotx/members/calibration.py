"""Corrections of a model's outputs for a new site, as `scale * outputs + offset`."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

# How far a site is expected to move the scale from 1, and the logits from where its class means put them.
SCALE_SPREAD = 0.5
OFFSET_SPREAD = 1.0
LEAST_SCALE = 0.1  # a few labels must not turn the predictions over


class Correction(NamedTuple):
    scale: float
    offset: np.ndarray

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        return self.scale * outputs + self.offset


def _centred(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean(-1, keepdims=True)


def _beyond_noise(offset: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """What remains of an offset once the sampling error of a mean of `outputs` is allowed for."""
    noise = outputs.var(0, ddof=1).sum() / len(outputs)
    return offset * max(0.0, 1 - noise / (offset @ offset + 1e-12))


def centre_numbers(outputs: np.ndarray) -> Correction:
    """Without labels: bring the mean of standardised predictions, `(N, 1)`, to the training mean."""
    return Correction(1.0, _beyond_noise(-outputs.mean(0), outputs))


def match_shares(logits: np.ndarray, shares: np.ndarray, known: bool) -> Correction:
    """Without labels: the offset at which the classes' mean probabilities are `shares`.

    If the shares are `known`, the corrected probabilities include them. If they are only assumed, the classes
    go on weighing equally, as in training.
    """
    fit = minimize(lambda offset: logsumexp(logits + offset, 1).mean() - shares @ offset, -logits.mean(0))
    if known:
        return Correction(1.0, _centred(fit.x))
    return Correction(1.0, _beyond_noise(_centred(fit.x - np.log(shares)), _centred(logits)))


def fit_numbers(outputs: np.ndarray, truth: np.ndarray) -> Correction:
    """The least-squares line, with its slope drawn towards 1 as far as it is uncertain."""
    x = outputs[:, 0] - outputs.mean()
    y = truth - truth.mean()
    residuals = y - x * (x @ y) / (x @ x + 1e-12)
    pull = (residuals @ residuals / (len(y) - 2) + 1e-12) / SCALE_SPREAD**2
    scale = max(float((x @ y + pull) / (x @ x + pull)), LEAST_SCALE)
    return Correction(scale, truth.mean() - scale * outputs.mean(0))


def fit_classes(logits: np.ndarray, truth: np.ndarray) -> Correction:
    """Logistic calibration with the classes weighing equally, held near the middle of the classes' means."""
    classes = logits.shape[1]
    middle = np.mean([logits[truth == k].mean(0) for k in range(classes)], axis=0)
    weights = len(truth) / (classes * np.bincount(truth)[truth])

    def loss(guess: np.ndarray) -> float:
        chances = log_softmax(np.exp(guess[0]) * (logits - middle) + guess[1:], 1)[
            np.arange(len(truth)), truth
        ]
        return (
            -weights @ chances + (guess[0] / SCALE_SPREAD) ** 2 / 2 + guess[1:] @ guess[1:] / OFFSET_SPREAD**2
        )

    logarithm, *offset = minimize(loss, np.zeros(1 + classes)).x
    scale = max(float(np.exp(logarithm)), LEAST_SCALE)
    return Correction(scale, _centred(np.array(offset) - scale * middle))
