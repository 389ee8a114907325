"""Weighing the logits of several models against each other, on held-out rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from kimcnn_tf.analysis.calibration import cross_entropy, fit_temperature, smoothed_targets

# How strongly the calibrated models' weights are pulled toward each other, against a loss that is
# summed over the rows. It steadies a blend that rests on very few; a stronger one loses accuracy.
PULL_TOWARD_EQUAL = 1.0
# The CNN's weight never falls below this, since the others are expressed as multiples of it.
MIN_CNN_WEIGHT = 0.1
# A linear model's logits are small, and calibration may have to multiply them by this much.
MIN_LINEAR_TEMPERATURE = 0.02


@dataclass(frozen=True, kw_only=True)
class Blend:
    """How linear models are added to the CNN.

    Attributes:
        weights: The factor of each linear model's logits, where that of the CNN's is 1.
        cnn_loss: The log loss of the calibrated CNN alone.
        best_loss: The least log loss that any weights reach on the same rows.
    """

    weights: tuple[float, ...]
    cnn_loss: float
    best_loss: float


def fit_blend(
    cnn_logits: np.ndarray,
    linear_logits: Sequence[np.ndarray],
    y_true: np.ndarray,
    multi_label: bool,
) -> Blend:
    """Calibrate each model, and find the weighted sum with the least log loss.

    Args:
        cnn_logits: The CNN's logits on held-out rows, [rows, classes].
        linear_logits: Each linear model's, likewise.
        y_true: The rows' targets, likewise.
        multi_label: Whether each class is a decision of its own.
    """
    cnn_temperature, cnn_loss = fit_temperature(cnn_logits, y_true, multi_label)
    temperatures = [cnn_temperature]
    for logits in linear_logits:
        temperature, _ = fit_temperature(logits, y_true, multi_label, MIN_LINEAR_TEMPERATURE)
        temperatures.append(temperature)
    calibrated = np.stack([cnn_logits, *linear_logits], axis=-1) / np.array(
        temperatures, np.float32
    )
    targets = smoothed_targets(y_true, multi_label, len(y_true))

    unpulled = _best_weights(calibrated, targets, multi_label, pull=0.0)
    pulled = _best_weights(calibrated, targets, multi_label, pull=PULL_TOWARD_EQUAL)
    factors = pulled / temperatures
    return Blend(
        weights=tuple((factors[1:] / factors[0]).tolist()),
        cnn_loss=cnn_loss,
        best_loss=cross_entropy(calibrated @ unpulled, targets, multi_label),
    )


def _best_weights(
    logits: np.ndarray, targets: np.ndarray, multi_label: bool, pull: float
) -> np.ndarray:
    """Return a weight for each model, from their `logits` [rows, classes, models]."""
    num_decisions = targets.size if multi_label else len(targets)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blended = logits @ weights
        if multi_label:
            probabilities = special.expit(blended)
        else:
            probabilities = special.softmax(blended, axis=1)
        deviations = weights - weights.mean()
        loss = num_decisions * cross_entropy(blended, targets, multi_label)
        gradient = np.tensordot(probabilities - targets, logits, axes=2)
        return loss + pull * (deviations @ deviations) / 2, gradient + pull * deviations

    num_models = logits.shape[-1]
    best = optimize.minimize(
        loss_and_gradient,
        x0=np.full(num_models, 1 / num_models),
        jac=True,
        bounds=[(MIN_CNN_WEIGHT, None)] + [(0, None)] * (num_models - 1),
        options={"maxiter": 30, "ftol": 1e-5},
    )
    return best.x
