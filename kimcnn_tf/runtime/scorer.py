"""The layers after the pooling: from pooled sums to features, logits and probabilities.

They are one call of plain compiled loops, for two reasons. A call of NumPy costs more than one text
does, and a matrix library would round a text's scores differently in each size of batch.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kimcnn_tf.compiled import Box, box, compiled, read_only, specialize
from kimcnn_tf.config import ACTIVATIONS
from kimcnn_tf.runtime.linear import add_word_scores, word_counts
from kimcnn_tf.store.model import Layer, LinearBranch, Model
from kimcnn_tf.text.vocabulary import NO_IDS, Ids

# Compiled code takes the activation as a number.
RELU = ACTIVATIONS.index("relu")
TANH = ACTIVATIONS.index("tanh")
SIGMOID = ACTIVATIONS.index("sigmoid")
ELU = ACTIVATIONS.index("elu")
_NO_VECTOR = np.empty(0, np.float32)
_NO_MATRIX = np.empty((0, 0), np.float32)


class _TopLayers(NamedTuple):
    """The weights after the pooling. A layer or a branch that the model lacks has empty arrays.

    The kernels are transposed, so that each output is a dot product of contiguous arrays.
    """

    scales: np.ndarray
    filter_biases: np.ndarray
    activation: int
    hidden: Layer[np.ndarray]
    output: Layer[np.ndarray]
    linear: LinearBranch
    multi_label: bool


class Scorer:
    """Applies a model's layers after the pooling, given the scales of its precomputed table."""

    def __init__(self, model: Model, scales: np.ndarray) -> None:
        biases = [layer.bias for layer in model.weights.filters] or [np.zeros_like(scales)]
        *hidden, output = (
            Layer(kernel=layer.kernel.T.copy(), bias=layer.bias.copy())
            for layer in model.weights.head
        )
        linear = model.weights.linear or LinearBranch(idf=_NO_VECTOR, word_scores=_NO_MATRIX)
        self._layers = _TopLayers(
            scales=scales.copy(),
            filter_biases=np.hstack(biases),
            activation=ACTIVATIONS.index(model.settings.feature_activation),
            hidden=hidden[0] if hidden else Layer(kernel=_NO_MATRIX, bias=_NO_VECTOR),
            output=output,
            linear=LinearBranch._make(read_only(array, np.float32) for array in linear),
            multi_label=bool(model.settings.multi_label),
        )
        examples = (*NO_IDS, word_counts(0), _NO_MATRIX, _NO_MATRIX, True)
        self._boxed = box(self._layers)
        self._score = specialize(_score, self._boxed, *examples)
        self._num_words = len(linear.idf)
        self._num_classes = len(model.classes)

    def score(self, pooled: np.ndarray, ids: Ids, as_probabilities: bool = False) -> np.ndarray:
        """Return the logits or the probabilities [texts, classes], with the branch's share.

        This also turns `pooled`, the float32 sums [texts, features], into the texts' features.
        """
        scores = np.empty((len(pooled), self._num_classes), np.float32)
        counts = word_counts(self._num_words)
        self._score(self._boxed, ids.values, ids.bounds, counts, pooled, scores, as_probabilities)
        return scores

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
        slopes = self._layers.output.kernel[classes]
        biases = self._layers.output.bias[classes]
        hidden = self._layers.hidden
        if len(hidden.bias):
            is_active = features @ hidden.kernel.T + hidden.bias > 0
            active_slopes = slopes * is_active
            slopes = active_slopes @ hidden.kernel
            biases = biases + active_slopes @ hidden.bias
        return slopes, biases


@compiled
def _score(
    boxed: Box,
    ids: np.ndarray,
    bounds: np.ndarray,
    counts: np.ndarray,
    features: np.ndarray,
    scores: np.ndarray,
    as_probabilities: bool,
) -> None:
    """Turn the pooled sums in `features` into features, and fill `scores`."""
    layers: _TopLayers = boxed.value
    for text in range(len(features)):
        for i in range(features.shape[1]):
            features[text, i] = features[text, i] * layers.scales[i] + layers.filter_biases[i]
    _activate(features.ravel(), layers.activation)
    if len(layers.hidden.bias):
        hidden = np.empty((len(features), len(layers.hidden.bias)), np.float32)
        _dense(features, layers.hidden, hidden)
        _activate(hidden.ravel(), RELU)
        features = hidden
    _dense(features, layers.output, scores)
    if len(layers.linear.idf):
        add_word_scores(layers.linear, Ids(ids, bounds), counts, scores)
    if as_probabilities and layers.multi_label:
        _activate(scores.ravel(), SIGMOID)
    elif as_probabilities:
        _softmax(scores)


@compiled
def _activate(values: np.ndarray, activation: int) -> None:
    """Apply an activation to a vector, in place."""
    if activation == RELU:  # the usual one has a loop to itself, which runs in vector registers
        for i in range(len(values)):
            values[i] = max(values[i], np.float32(0))
        return
    for i, value in enumerate(values):
        if activation == TANH:
            values[i] = np.tanh(value)
        elif activation == SIGMOID:
            values[i] = 1 / (1 + np.exp(-value))
        elif activation == ELU and value < 0:
            values[i] = np.expm1(value)


@compiled
def _dense(inputs: np.ndarray, layer: Layer[np.ndarray], outputs: np.ndarray) -> None:
    """Set `outputs` to `inputs @ kernel.T + bias`."""
    for text in range(len(inputs)):
        for unit in range(len(layer.bias)):
            total = np.float32(0)
            for feature in range(inputs.shape[1]):
                total += inputs[text, feature] * layer.kernel[unit, feature]
            outputs[text, unit] = total + layer.bias[unit]


@compiled
def _softmax(scores: np.ndarray) -> None:
    """Turn logits [texts, classes] into probabilities, in place."""
    for text in range(len(scores)):
        greatest = scores[text].max()  # subtracted from each logit, so that `exp` cannot overflow
        total = 0.0
        for label in range(scores.shape[1]):
            scores[text, label] = np.exp(scores[text, label] - greatest)
            total += scores[text, label]
        for label in range(scores.shape[1]):
            scores[text, label] /= total
