"""The layers after the pooling: from pooled sums to features, logits and probabilities.

They are one call of plain compiled loops, for two reasons. A call of NumPy costs more than one text
does, and a matrix library would round a text's scores differently in each size of batch.

The bag-of-words branch's formula is in `store.model.LinearBranch`.
A text's words are counted in an array with a place for each word, and only the places that it
used are cleared again. So the cost follows the text's length, whatever the size of the vocabulary.
"""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np

from kimcnn_tf.compiled import (
    CACHE_LINE_BYTES,
    Box,
    box,
    compiled,
    compiled_part,
    prefetch,
    read_only,
    specialize,
)
from kimcnn_tf.config import ACTIVATIONS, PAD
from kimcnn_tf.store.model import Layer, LinearBranch, Model
from kimcnn_tf.text.vocabulary import NO_IDS, Ids

# Compiled code takes the activation as a number.
RELU = ACTIVATIONS.index("relu")
TANH = ACTIVATIONS.index("tanh")
SIGMOID = ACTIVATIONS.index("sigmoid")
ELU = ACTIVATIONS.index("elu")
_NO_VECTOR = np.empty(0, np.float32)
_NO_MATRIX = np.empty((0, 0), np.float32)

MIN_NORM = 1e-12  # as in Keras's `UnitNormalization`, so that a text without words gets zeros
_WORDS_AT_ONCE = 4
# Most counts are below this table's length, and a look-up is faster than a logarithm.
DAMPED_COUNTS = 1 + np.log(np.arange(64, dtype=np.float32).clip(min=1))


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
    scales, biases = layers.scales, layers.filter_biases
    for text in range(len(features)):
        for i in range(features.shape[1]):
            features[text, i] = features[text, i] * scales[i] + biases[i]
    _activate(features, layers.activation)
    if len(layers.hidden.bias):
        hidden = np.empty((len(features), len(layers.hidden.bias)), np.float32)
        _dense(features, layers.hidden, hidden)
        _activate(hidden, RELU)
        features = hidden
    _dense(features, layers.output, scores)
    if len(layers.linear.idf):
        add_word_scores(layers.linear, Ids(ids, bounds), counts, scores)
    if as_probabilities and layers.multi_label:
        _activate(scores, SIGMOID)
    elif as_probabilities:
        _softmax(scores)


@compiled_part
def _activate(matrix: np.ndarray, activation: int) -> None:
    """Apply an activation to a matrix, in place."""
    for values in matrix:
        if activation == RELU:  # the usual one has a loop to itself, which runs in vector registers
            for i in range(len(values)):
                values[i] = np.float32(0) if values[i] < 0 else values[i]
            continue
        for i, value in enumerate(values):
            if activation == TANH:
                values[i] = np.tanh(value)
            elif activation == SIGMOID:
                values[i] = 1 / (1 + np.exp(-value))
            elif activation == ELU and value < 0:
                values[i] = np.expm1(value)


@compiled_part
def _dense(inputs: np.ndarray, layer: Layer[np.ndarray], outputs: np.ndarray) -> None:
    """Set `outputs` to `inputs @ kernel.T + bias`. Four units share each load of the inputs."""
    kernel, bias = layer
    last = len(bias) - 1
    for unit0 in range(0, len(bias), 4):
        # Past the end, the last unit is repeated.
        unit1 = min(unit0 + 1, last)
        unit2 = min(unit0 + 2, last)
        unit3 = min(unit0 + 3, last)
        for text in range(len(inputs)):
            total0 = total1 = total2 = total3 = np.float32(0)
            for feature in range(inputs.shape[1]):
                value = inputs[text, feature]
                total0 += value * kernel[unit0, feature]
                total1 += value * kernel[unit1, feature]
                total2 += value * kernel[unit2, feature]
                total3 += value * kernel[unit3, feature]
            outputs[text, unit0] = total0 + bias[unit0]
            outputs[text, unit1] = total1 + bias[unit1]
            outputs[text, unit2] = total2 + bias[unit2]
            outputs[text, unit3] = total3 + bias[unit3]


@compiled_part
def _softmax(scores: np.ndarray) -> None:
    """Turn logits [texts, classes] into probabilities, in place."""
    for row in scores:
        greatest = row[0]  # subtracted from each logit, so that `exp` cannot overflow
        for logit in row:
            greatest = max(greatest, logit)
        for label in range(len(row)):
            row[label] = np.exp(row[label] - greatest)
        total = np.float32(0)
        for label in range(len(row)):
            total += row[label]
        for label in range(len(row)):
            row[label] /= total


class _Scratch(threading.local):
    """Each thread's count of each word. All are 0 between calls, so no call has to clear them."""

    counts = np.zeros(0, np.uint32)


_scratch = _Scratch()


def word_counts(num_words: int) -> np.ndarray:
    """Return the calling thread's zeros, in which `add_word_scores` counts."""
    if len(_scratch.counts) < num_words:
        _scratch.counts = np.zeros(num_words, np.uint32)
    return _scratch.counts


def token_contributions(branch: LinearBranch, word_ids: np.ndarray, class_id: int) -> np.ndarray:
    """Split what the branch adds to one logit of one text among the text's tokens.

    The occurrences of a word share its term equally.
    """
    words, word_of_token, counts = np.unique(word_ids, return_inverse=True, return_counts=True)
    tf_idf = (1 + np.log(counts)) * branch.idf[words]
    norm = max(float(np.linalg.norm(tf_idf)), MIN_NORM)
    terms = tf_idf / norm * branch.word_scores[words, class_id]
    return (terms / counts)[word_of_token]


@compiled
def add_word_scores(branch: LinearBranch, ids: Ids, counts: np.ndarray, logits: np.ndarray) -> None:
    """Add the branch's share to the logits [texts, classes].

    Every id must have a row in the branch and a zero in `counts`. The words' scores are added up
    in the order in which the words first occur.
    """
    idf, word_scores = branch
    bounds = ids.bounds
    num_texts, num_classes = logits.shape
    row_bytes = word_scores.strides[0]
    longest = 0
    for text in range(num_texts):
        longest = max(longest, bounds[text + 1] - bounds[text])
    # Unsigned indices spare Numba its check for negative ones.
    words = np.empty(longest + _WORDS_AT_ONCE, np.uint32)
    tf_idf = np.empty(longest + _WORDS_AT_ONCE, np.float32)

    for text in range(num_texts):
        # 1. Count the words. Whether a word is new cannot be predicted, so nothing jumps on it.
        num_distinct = np.uint64(0)
        for position in range(np.uint64(bounds[text]), np.uint64(bounds[text + 1])):
            word = np.uint32(ids.values[position])
            count = counts[word]
            words[num_distinct] = word
            num_distinct += np.uint64(count == 0)
            counts[word] = count + 1

        # 2. Weigh them, clear their counts, and request their rows from memory meanwhile.
        squared_norm = 0.0
        for i in range(num_distinct):
            word = words[i]
            # This covers a row of up to 32 classes. The processor reads ahead in a longer one.
            address = word_scores.ctypes.data + word * row_bytes
            prefetch(address)  # type: ignore[call-arg]
            prefetch(address + min(CACHE_LINE_BYTES, row_bytes - 1))
            prefetch(address + row_bytes - 1)
            count = counts[word]
            damped = DAMPED_COUNTS[count] if count < len(DAMPED_COUNTS) else 1 + np.log(count)
            counts[word] = 0
            tf_idf[i] = damped * idf[word]
            squared_norm += tf_idf[i] * tf_idf[i]

        # 3. Add up their scores. Four words share each load and store of the logits.
        scale = np.float32(1 / max(np.sqrt(squared_norm), MIN_NORM))
        for i in range(num_distinct, num_distinct + np.uint64(_WORDS_AT_ONCE)):
            words[i] = PAD
            tf_idf[i] = 0
        for i in range(0, np.int64(num_distinct), _WORDS_AT_ONCE):
            weights = (tf_idf[i], tf_idf[i + 1], tf_idf[i + 2], tf_idf[i + 3])
            rows = (words[i], words[i + 1], words[i + 2], words[i + 3])
            for label in range(num_classes):
                total = np.float32(0)
                for j in range(_WORDS_AT_ONCE):
                    total += weights[j] * word_scores[rows[j], label]
                logits[text, label] += total * scale
