"""Calibration: fitting a temperature, class offsets and decision thresholds to dev data.

In every function `logits` is [texts, classes]. `y_true` holds class numbers [texts], or has the
shape of `logits`, with a number from 0 to 1 for each class. The fits go through them a block of
texts at a time, so they need little memory beyond the logits, even with thousands of classes.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from kimcnn_tf.config import DEFAULT_CLASS_THRESHOLD, Architecture
from kimcnn_tf.scoring.metrics import Counts

# The bounds keep a small dev set from making the scores extremely sharp or flat.
MIN_TEMPERATURE = 0.25
MAX_TEMPERATURE = 10.0
# The decision thresholds that are tried for a multi-label model, in steps of 0.025.
THRESHOLDS = np.linspace(0.05, 0.95, 37)
# The Gaussian prior on a class's offset, which keeps a small dev set from moving it far.
OFFSET_STD = 0.5
# With this many positive dev texts, a class's threshold is halfway between its own best one and the
# common one. It was chosen on held-out training rows of NLU++ and GoEmotions.
HALFWAY_POSITIVES = 20
# Texts times classes in a block.
BLOCK_CELLS = 2_000_000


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


class Output(enum.Enum):
    """An output layer: a softmax, whose classes compete, or a sigmoid for each class."""

    SOFTMAX = "softmax"
    SIGMOID = "sigmoid"

    @classmethod
    def of(cls, architecture: Architecture) -> Output:
        """Return the output layer of a network."""
        return cls(architecture.output_activation)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return special.expit(logits) if self is Output.SIGMOID else special.softmax(logits, axis=1)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        """Undo `probabilities`, as far as float32 allows."""
        limits = np.finfo(np.float32)
        probabilities = np.clip(probabilities, limits.tiny, 1 - limits.epsneg)
        return special.logit(probabilities) if self is Output.SIGMOID else np.log(probabilities)

    def labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each row's likeliest class or, for a sigmoid, whether it has each class."""
        if self is Output.SIGMOID:
            return probabilities >= DEFAULT_CLASS_THRESHOLD
        return probabilities.argmax(axis=1)

    def num_decisions(self, num_texts: int, num_classes: int) -> int:
        """Return how many choices are made for so many texts."""
        return num_texts * num_classes if self is Output.SIGMOID else num_texts

    def summed_log_loss(self, logits: np.ndarray, y_true: np.ndarray) -> float:
        """Return the cross-entropy of all the decisions."""
        if self is Output.SIGMOID:
            return float(np.sum(np.logaddexp(0, logits) - y_true * logits, dtype=np.float64))
        return float(-np.sum(y_true * special.log_softmax(logits, axis=1), dtype=np.float64))

    def log_loss(self, logits: np.ndarray, y_true: np.ndarray) -> float:
        """Return the mean cross-entropy of a decision."""
        return self.summed_log_loss(logits, y_true) / self.num_decisions(*logits.shape)

    def smoothed(self, y_true: np.ndarray, num_texts: int) -> np.ndarray:
        """Smooth some targets [texts, classes] out of `num_texts` in all, as Platt scaling does.

        A few correct texts are no proof of certainty.
        """
        num_classes = y_true.shape[1]
        smoothing = 2 / (self.num_decisions(num_texts, num_classes) + 2)
        num_outcomes = 2 if self is Output.SIGMOID else num_classes
        return y_true * (1 - smoothing) + smoothing / num_outcomes


def fit_temperature(
    logits: np.ndarray,
    y_true: np.ndarray,
    output: Output,
    min_temperature: float = MIN_TEMPERATURE,
    max_temperature: float = MAX_TEMPERATURE,
) -> tuple[float, float]:
    """Find the temperature, between the two limits, that minimises the log loss.

    Returns:
        The temperature, and the loss at that temperature.
    """

    def loss(log_temperature: float) -> float:
        temperature = np.float32(np.exp(log_temperature))
        mean_loss = 0.0
        for block, block_targets in _blocks(logits, y_true):
            targets = output.smoothed(block_targets, len(logits))
            share = len(block) / len(logits)
            mean_loss += share * output.log_loss(block / temperature, targets)
        return mean_loss

    best = optimize.minimize_scalar(
        loss,
        bounds=np.log([min_temperature, max_temperature]),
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
        offset_gradient = offsets / OFFSET_STD**2
        loss = offset_gradient @ offsets / 2
        scale_gradient = 0.0
        for block, targets in _blocks(logits, y_true):
            log_probabilities = special.log_softmax(scale * block + offsets, axis=1)
            residuals = np.exp(log_probabilities) - targets
            loss -= np.sum(targets * log_probabilities)
            scale_gradient += np.sum(residuals * block)
            offset_gradient += residuals.sum(axis=0)
        return loss, np.append(scale_gradient, offset_gradient)

    num_classes = logits.shape[1]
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


def shift_toward_rare_classes(class_counts: np.ndarray) -> np.ndarray:
    """Return what to add to each logit: minus half the log of the class's share of the rows.

    The whole log would make every class equally likely beforehand (Menon et al. 2021), which gives
    a rare class many false alarms. A class without rows is treated as the commonest.
    """
    counts = np.where(class_counts > 0, class_counts, max(class_counts.max(), 1))
    shift = -0.5 * np.log(counts)
    return (shift - shift.mean()).astype(np.float32)


def fit_thresholds(logits: np.ndarray, y_true: np.ndarray) -> list[float]:
    """Return the decision threshold of each class of a multi-label model.

    The threshold with a class's best F1 overfits a few texts. So it is pulled toward the common
    threshold with the best micro-F1, the more the fewer texts the class has.
    """
    support = y_true.sum(axis=0, dtype=np.float64)
    true_positives = np.zeros((len(THRESHOLDS), logits.shape[1]))
    num_predicted = np.zeros_like(true_positives)
    for block, targets in _blocks(logits, y_true):
        probabilities = special.expit(block)
        for i, threshold in enumerate(THRESHOLDS):
            y_pred = probabilities >= threshold
            true_positives[i] += (y_pred * targets).sum(axis=0)
            num_predicted[i] += y_pred.sum(axis=0)
    counts = Counts(true=support, given=num_predicted, right=true_positives)
    common = _best_threshold(counts.total.f1, nearest_to=DEFAULT_CLASS_THRESHOLD)
    own = np.array([_best_threshold(column, nearest_to=common) for column in counts.f1.T])
    trust = support / (support + HALFWAY_POSITIVES)
    return (common + trust * (own - common)).round(3).tolist()


def _best_threshold(scores: np.ndarray, nearest_to: float) -> float:
    """Return the one of `THRESHOLDS` with the best score. `nearest_to` breaks a tie."""
    best = THRESHOLDS[scores == scores.max()]
    return best[np.abs(best - nearest_to).argmin()]


def _blocks(logits: np.ndarray, y_true: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the logits of each block of texts, and its targets as floats of the same shape."""
    num_classes = logits.shape[1]
    block_texts = max(BLOCK_CELLS // num_classes, 1)
    for start in range(0, len(logits), block_texts):
        targets = y_true[start : start + block_texts]
        if targets.ndim == 1:
            targets = targets[:, None] == np.arange(num_classes)
        float_type = np.promote_types(targets.dtype, np.float32)
        yield logits[start : start + block_texts], targets.astype(float_type, copy=False)
