"""From pooled sums to probabilities.

Plain loops, since a call of NumPy costs more than one text does, and since a matrix library
would round a text's scores differently in each size of batch.
"""

from __future__ import annotations

import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import ACTIVATIONS
from kimcnn_tf.store.model import Model

RELU, TANH, SIGMOID, ELU, LINEAR = map(ACTIVATIONS.index, "relu tanh sigmoid elu linear".split())


class Head:
    """Each method takes the result of the one before, for B texts."""

    def __init__(self, model: Model, scales: np.ndarray) -> None:
        filters = model.weights.filters
        self._scales, self._multi_label = scales.copy(), model.settings.multi_label
        self._bias = np.hstack([f.bias for f in filters]) if filters else np.zeros_like(scales)
        self._activation = ACTIVATIONS.index(model.settings.feature_activation)
        # Transposed, so that each output is a dot product of two runs of memory.
        self._layers = [(kernel.T.copy(), bias.copy()) for kernel, bias in model.weights.head]

    def features(self, pooled: np.ndarray) -> np.ndarray:
        return _features(pooled, self._scales, self._bias, self._activation)

    def logits(self, features: np.ndarray) -> np.ndarray:
        for layer in self._layers[:-1]:
            features = np.maximum(_dense(features, *layer), 0)
        return _dense(features, *self._layers[-1])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return _probabilities(logits, self._multi_label)

    def linear(self, features: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Slopes [B, features] and biases [B] that give a logit of each text from its vector."""
        slopes, biases = (array[classes] for array in self._layers[-1])
        for kernel, bias in self._layers[:-1]:
            active = slopes * (_dense(features, kernel, bias) > 0)
            slopes, biases = active @ kernel, biases + active @ bias
        return slopes, biases


@compiled
def _features(pooled: np.ndarray, scales: np.ndarray, bias: np.ndarray, kind: int) -> np.ndarray:
    features = np.empty((len(pooled), len(scales)), np.float32)
    for text in range(len(pooled)):
        row = features[text]
        for f in range(len(row)):
            x = np.float32(pooled[text, f]) * scales[f] + bias[f]
            row[f] = max(x, np.float32(0)) if kind == RELU else x
        for f in range(0 if kind in (RELU, LINEAR) else len(row)):
            if kind == TANH:
                row[f] = np.tanh(row[f])
            elif kind == SIGMOID:
                row[f] = 1 / (1 + np.exp(-row[f]))
            elif kind == ELU and row[f] < 0:
                row[f] = np.expm1(row[f])
    return features


@compiled
def _dense(inputs: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    outputs = np.empty((len(inputs), len(bias)), np.float32)
    for text in range(len(inputs)):
        for unit in range(len(bias)):
            total = np.float32(0)
            for f in range(inputs.shape[1]):
                total += inputs[text, f] * kernel[unit, f]
            outputs[text, unit] = total + bias[unit]
    return outputs


@compiled
def _probabilities(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    result = np.empty_like(logits)
    for text in range(len(logits)):
        top, total = logits[text, 0], 0.0
        for logit in logits[text]:
            top = max(top, logit)
        for c, logit in enumerate(logits[text]):
            result[text, c] = 1 / (1 + np.exp(-logit)) if multi_label else np.exp(logit - top)
            total += result[text, c]
        for c in range(0 if multi_label else logits.shape[1]):
            result[text, c] /= total
    return result
