"""Raw text to probabilities, with the filters folded into the embeddings.

With fixed weights, every `vector(word) · filter[offset]` can be worked out once. A token then
costs one addition for each filter and offset, and no multiplication.

B texts, W windows, V words, F maps.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from kimcnn_tf.config import MODES, Architecture
from kimcnn_tf.model.trained import Trained
from kimcnn_tf.model.windows import Windows, convolve, slide
from kimcnn_tf.text.vocabulary import lookup_table


class Branch(NamedTuple):
    windows: Windows
    values: tf.Tensor  # [W, F] before the bias
    features: tf.Tensor  # [B, F] its part of the sentence vector


def window_spec(spec: Architecture) -> Architecture:
    """The baselines without filters look at one word at a time."""
    return spec if spec.encoder == "conv" else replace(spec, widths=(1,), stride=1)


def fold(weights: Mapping[str, Any], spec: Architecture, width: int) -> tf.Tensor:
    """One branch's table, [V, width * F]."""
    channels = [weights[f"{name}/embeddings"] for name in MODES[spec.mode]]
    if spec.encoder != "conv":
        return tf.reshape(tf.stack(channels, -1), [channels[0].shape[0], -1])
    kernel = tf.transpose(weights[f"conv_{width}/kernel"], [2, 1, 0, 3])  # [C, D, width, F]
    filters = tf.unstack(tf.reshape(kernel, [len(channels), -1, width * spec.maps]))
    return tf.add_n([tf.matmul(x, f) for x, f in zip(channels, filters, strict=True)])


class TextGraph(tf.Module):
    """`tables` holds each width's folded table, and `weights` the biases and the dense layers."""

    def __init__(self, trained: Trained, tables: list[Any], weights: Mapping[str, Any]) -> None:
        super().__init__()
        self.tables = tables
        self.weights = dict(weights)
        self.ids = lookup_table(trained.vocabulary)
        self.tokenizer = trained.tokenizer
        self.spec = window_spec(trained.settings.architecture)

    def branches(self, texts: tf.Tensor) -> list[Branch]:
        tokens = self.tokenizer(texts)
        ids = tokens.with_values(self.ids.lookup(tokens.values))
        result = []
        for table, windows in zip(self.tables, slide(ids, self.spec), strict=True):
            values = convolve(table.read_value(), windows)
            result.append(Branch(windows, values, self._pool(values, windows, ids)))
        return result

    def sentence_vectors(self, texts: tf.Tensor) -> tf.Tensor:
        return tf.concat([branch.features for branch in self.branches(texts)], 1)

    def logits(self, vectors: tf.Tensor) -> tf.Tensor:
        if self.spec.hidden_layer:
            vectors = tf.nn.relu(self._dense("hidden", vectors))
        return self._dense("scores", vectors)

    def probabilities(self, texts: tf.Tensor) -> tf.Tensor:
        return self.activate(self.logits(self.sentence_vectors(texts)))

    def activate(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits) if self.spec.multi_label else tf.nn.softmax(logits)

    def _pool(self, values: tf.Tensor, windows: Windows, ids: tf.RaggedTensor) -> tf.Tensor:
        if self.spec.encoder == "mean":
            count = tf.cast(tf.maximum(ids.row_lengths(), 1), tf.float32)
            return tf.math.segment_sum(values, windows.text) / count[:, None]
        maxima = tf.math.segment_max(values, windows.text)
        if self.spec.encoder == "max":
            return maxima
        bias = self.weights[f"conv_{windows.rows.shape[1]}/bias"]
        return keras.activations.get(self.spec.activation)(maxima + bias)

    def _dense(self, name: str, x: tf.Tensor) -> tf.Tensor:
        return tf.matmul(x, self.weights[f"{name}/kernel"]) + self.weights[f"{name}/bias"]
