"""Fitting a temperature, class offsets and decision thresholds to dev data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

TEMPERATURES = (0.25, 10.0)
THRESHOLDS = np.linspace(0.05, 0.95, 37)
OFFSET_STD = 0.5  # the prior on a class's offset, which keeps a small dev set from moving it far
MIN_POSITIVES = 20  # a class with fewer in the dev data shares the threshold of all classes


@dataclass(frozen=True)
class Calibration:
    temperature: float
    offsets: np.ndarray  # added to the logits before they are divided by the temperature
    thresholds: tuple[float, ...] | None


def cross_entropy(logits: np.ndarray, truth: np.ndarray, multi_label: bool) -> float:
    if multi_label:
        return float(np.mean(np.logaddexp(0, logits) - truth * logits, dtype=np.float64))
    return float(-np.sum(truth * special.log_softmax(logits, 1), dtype=np.float64) / len(truth))


def fit_temperature(
    logits: np.ndarray, truth: np.ndarray, multi_label: bool, coldest: float = TEMPERATURES[0]
) -> tuple[float, float]:
    """The temperature with the least loss, and that loss."""
    # As in Platt scaling: a few rows, all of them right, are no proof of certainty.
    doubt = 2 / ((truth.size if multi_label else len(truth)) + 2)
    truth = truth * (1 - doubt) + doubt / (2 if multi_label else truth.shape[1])
    best = optimize.minimize_scalar(
        lambda log_t: cross_entropy(logits / np.float32(np.exp(log_t)), truth, multi_label),
        bounds=np.log([coldest, TEMPERATURES[1]]),
        method="bounded",
        options={"xatol": 1e-2},
    )
    return float(np.exp(best.x)), float(best.fun)


def fit_offsets(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """What to add to each class's logit, so that classes are predicted as often as they occur."""

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, offsets = parameters[0], parameters[1:]
        log_p = special.log_softmax(scale * logits + offsets, axis=1)
        residual, pull = np.exp(log_p) - truth, offsets / OFFSET_STD**2
        gradient = np.append(np.sum(residual * logits), residual.sum(axis=0) + pull)
        return pull @ offsets / 2 - np.sum(truth * log_p), gradient

    classes = truth.shape[1]
    bounds = [(1 / TEMPERATURES[1], 1 / TEMPERATURES[0])] + [(None, None)] * classes
    start = np.append(1.0, np.zeros(classes))
    best = optimize.minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 30}).x
    return (best[1:] / best[0]).astype(np.float32)


def fit_thresholds(logits: np.ndarray, truth: np.ndarray) -> list[float]:
    """For each class, the probability from which predicting it gives the best F1."""
    probabilities, positives = special.expit(logits), truth.sum(axis=0)
    f1 = np.zeros((len(THRESHOLDS), truth.shape[1]))
    for i, threshold in enumerate(THRESHOLDS):
        chosen = probabilities >= threshold
        f1[i] = 2 * (chosen * truth).sum(axis=0) / np.maximum(chosen.sum(axis=0) + positives, 1)
    f1 -= 1e-9 * np.abs(THRESHOLDS - 0.5)[:, None]  # a tie goes to the one nearest a half
    best = np.where(positives >= MIN_POSITIVES, f1.argmax(axis=0), f1.mean(axis=1).argmax())
    return THRESHOLDS[best].round(3).tolist()
