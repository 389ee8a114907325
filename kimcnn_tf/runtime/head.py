"""The layers after the pooling: from pooled sums to features, logits and probabilities.

They are plain compiled loops for two reasons. A call of NumPy costs more than one text does, and
a matrix library would round a text's scores differently in each size of batch.
"""

from __future__ import annotations

import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import ACTIVATIONS
from kimcnn_tf.store.model import Layer, Model

# Compiled code takes the activation as a number.
RELU = ACTIVATIONS.index("relu")
TANH = ACTIVATIONS.index("tanh")
SIGMOID = ACTIVATIONS.index("sigmoid")
ELU = ACTIVATIONS.index("elu")


class Head:
    """Computes `features`, then `logits`, then `probabilities`, each from the one before.

    Args:
        model: The trained model.
        scales: The scales of the model's precomputed table, [features].
    """

    def __init__(self, model: Model, scales: np.ndarray) -> None:
        self._scales = scales.copy()
        self._multi_label = model.settings.multi_label
        self._activation = ACTIVATIONS.index(model.settings.feature_activation)
        if model.weights.filters:
            self._filter_biases = np.hstack([layer.bias for layer in model.weights.filters])
        else:
            self._filter_biases = np.zeros_like(scales)
        # The kernels are transposed, so that each output is a dot product of contiguous arrays.
        layers = [
            Layer(kernel=layer.kernel.T.copy(), bias=layer.bias.copy())
            for layer in model.weights.head
        ]
        self._hidden_layers = layers[:-1]
        self._output_layer = layers[-1]

    def features(self, pooled: np.ndarray) -> np.ndarray:
        """Scale the pooled sums [texts, features], add the biases and apply the activation."""
        return _activate(pooled, self._scales, self._filter_biases, self._activation)

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Apply the dense layers to the features, and return the logits [texts, classes]."""
        for layer in self._hidden_layers:
            features = np.maximum(_dense(features, layer.kernel, layer.bias), 0)
        return _dense(features, self._output_layer.kernel, self._output_layer.bias)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Return the softmax of each text's logits, or their sigmoids for a multi-label model."""
        if self._multi_label:
            return _sigmoid(logits)
        return _softmax(logits)

    def linearize(self, features: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Express one logit of each text as a linear function of that text's features.

        This is exact with a hidden layer too, since for a given text each ReLU is on or off.

        Args:
            features: [texts, features].
            classes: [texts], the index of the class whose logit is wanted.

        Returns:
            Slopes [texts, features] and biases [texts]. The logit of text `i` is
            `slopes[i] @ features[i] + biases[i]`.
        """
        slopes = self._output_layer.kernel[classes]
        biases = self._output_layer.bias[classes]
        for layer in self._hidden_layers:
            is_active = _dense(features, layer.kernel, layer.bias) > 0
            active_slopes = slopes * is_active
            slopes = active_slopes @ layer.kernel
            biases = biases + active_slopes @ layer.bias
        return slopes, biases


@compiled
def _activate(
    pooled: np.ndarray, scales: np.ndarray, biases: np.ndarray, activation: int
) -> np.ndarray:
    """Return `activation(pooled * scales + biases)`, in float32."""
    num_features = len(scales)
    features = np.empty((len(pooled), num_features), np.float32)
    for text in range(len(pooled)):
        row = features[text]
        # ReLU, the usual activation, is applied in this loop, which runs in vector registers.
        for i in range(num_features):
            value = np.float32(pooled[text, i]) * scales[i] + biases[i]
            row[i] = max(value, np.float32(0)) if activation == RELU else value
        if activation == TANH:
            for i in range(num_features):
                row[i] = np.tanh(row[i])
        elif activation == SIGMOID:
            for i in range(num_features):
                row[i] = 1 / (1 + np.exp(-row[i]))
        elif activation == ELU:
            for i in range(num_features):
                if row[i] < 0:
                    row[i] = np.expm1(row[i])
    return features


@compiled
def _dense(inputs: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return `inputs @ kernel.T + bias`, for a kernel [units, features]."""
    outputs = np.empty((len(inputs), len(bias)), np.float32)
    for text in range(len(inputs)):
        for unit in range(len(bias)):
            total = np.float32(0)
            for feature in range(inputs.shape[1]):
                total += inputs[text, feature] * kernel[unit, feature]
            outputs[text, unit] = total + bias[unit]
    return outputs


@compiled
def _sigmoid(logits: np.ndarray) -> np.ndarray:
    probabilities = np.empty_like(logits)
    for text in range(len(logits)):
        for label, logit in enumerate(logits[text]):
            probabilities[text, label] = 1 / (1 + np.exp(-logit))
    return probabilities


@compiled
def _softmax(logits: np.ndarray) -> np.ndarray:
    probabilities = np.empty_like(logits)
    for text in range(len(logits)):
        greatest = logits[text, 0]  # subtracted from each logit, so that `exp` cannot overflow
        for logit in logits[text]:
            greatest = max(greatest, logit)
        total = 0.0
        for label, logit in enumerate(logits[text]):
            probabilities[text, label] = np.exp(logit - greatest)
            total += probabilities[text, label]
        for label in range(logits.shape[1]):
            probabilities[text, label] /= total
    return probabilities
