"""Calibration: fitting a temperature, class offsets and decision thresholds to dev data.

In every function `logits` is [texts, classes], and `y_true` has the same shape, with 1 for each
true label and 0 elsewhere.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

# The bounds keep a small dev set from making the scores extremely sharp or flat.
MIN_TEMPERATURE = 0.25
MAX_TEMPERATURE = 10.0
# The decision thresholds that are tried for a multi-label model, in steps of 0.025.
THRESHOLDS = np.linspace(0.05, 0.95, 37)
# The Gaussian prior on a class's offset, which keeps a small dev set from moving it far.
OFFSET_STD = 0.5
# A class with fewer positive dev texts is too rare for a threshold of its own.
MIN_POSITIVES = 20


@dataclass(frozen=True)
class Calibration:
    """What turns a network's logits into probabilities and decisions.

    Attributes:
        temperature: The logits are divided by this.
        offsets: A number for each class, added to the logits before that division.
        thresholds: For a multi-label model, the probability from which each class is predicted.
    """

    temperature: float
    offsets: np.ndarray
    thresholds: tuple[float, ...] | None


def cross_entropy(logits: np.ndarray, y_true: np.ndarray, multi_label: bool) -> float:
    """Return the mean log loss: binary if `multi_label`, and categorical otherwise."""
    if multi_label:
        losses = np.logaddexp(0, logits) - y_true * logits
        return float(np.mean(losses, dtype=np.float64))
    log_probabilities = special.log_softmax(logits, axis=1)
    return float(-np.sum(y_true * log_probabilities, dtype=np.float64) / len(y_true))


def fit_temperature(
    logits: np.ndarray,
    y_true: np.ndarray,
    multi_label: bool,
    min_temperature: float = MIN_TEMPERATURE,
) -> tuple[float, float]:
    """Find the temperature, no lower than `min_temperature`, that minimises the log loss.

    Returns:
        The temperature, and the loss at that temperature.
    """
    targets = smoothed_targets(y_true, multi_label)

    def loss(log_temperature: float) -> float:
        temperature = np.float32(np.exp(log_temperature))
        return cross_entropy(logits / temperature, targets, multi_label)

    best = optimize.minimize_scalar(
        loss,
        bounds=np.log([min_temperature, MAX_TEMPERATURE]),
        method="bounded",
        options={"xatol": 1e-2},
    )
    return float(np.exp(best.x)), float(best.fun)


def fit_offsets(logits: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return what to add to each class's logit, so that it is predicted as often as it occurs.

    A scale for the logits is fitted with the offsets, so that they need not make up for a wrong
    temperature. The optimiser sees one vector: the scale, and then the offsets.
    """

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale = parameters[0]
        offsets = parameters[1:]
        log_probabilities = special.log_softmax(scale * logits + offsets, axis=1)
        residuals = np.exp(log_probabilities) - y_true
        prior_gradient = offsets / OFFSET_STD**2
        loss = prior_gradient @ offsets / 2 - np.sum(y_true * log_probabilities)
        scale_gradient = np.sum(residuals * logits)
        offset_gradient = residuals.sum(axis=0) + prior_gradient
        return loss, np.append(scale_gradient, offset_gradient)

    num_classes = y_true.shape[1]
    scale_bounds = [(1 / MAX_TEMPERATURE, 1 / MIN_TEMPERATURE)]
    offset_bounds = [(None, None)] * num_classes
    best = optimize.minimize(
        loss_and_gradient,
        x0=np.append(1.0, np.zeros(num_classes)),
        jac=True,
        bounds=scale_bounds + offset_bounds,
        options={"maxiter": 30},
    )
    scale = best.x[0]
    offsets = best.x[1:]
    return (offsets / scale).astype(np.float32)


def fit_thresholds(logits: np.ndarray, y_true: np.ndarray) -> list[float]:
    """Return the decision threshold with the best F1 for each class of a multi-label model.

    Rare classes share the one threshold that gives the best macro-F1.
    """
    probabilities = special.expit(logits)
    support = y_true.sum(axis=0)
    f1 = np.zeros((len(THRESHOLDS), y_true.shape[1]))
    for i, threshold in enumerate(THRESHOLDS):
        y_pred = probabilities >= threshold
        true_positives = (y_pred * y_true).sum(axis=0)
        f1[i] = 2 * true_positives / np.maximum(y_pred.sum(axis=0) + support, 1)
    # Break ties in favour of the threshold nearest to 0.5.
    f1 -= 1e-9 * np.abs(THRESHOLDS - 0.5)[:, None]
    best_for_class = f1.argmax(axis=0)
    best_overall = f1.mean(axis=1).argmax()
    best = np.where(support >= MIN_POSITIVES, best_for_class, best_overall)
    return THRESHOLDS[best].round(3).tolist()


def smoothed_targets(y_true: np.ndarray, multi_label: bool) -> np.ndarray:
    """Smooth the labels as Platt scaling does: a few correct texts are no proof of certainty."""
    if multi_label:
        num_decisions = y_true.size
        num_outcomes = 2
    else:
        num_decisions, num_outcomes = y_true.shape
    smoothing = 2 / (num_decisions + 2)
    return y_true * (1 - smoothing) + smoothing / num_outcomes
