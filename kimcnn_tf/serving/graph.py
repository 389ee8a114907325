"""Raw text to probabilities in stock TensorFlow ops, with the filters folded into the vectors.

B texts, F maps.
"""

from __future__ import annotations

import keras
import tensorflow as tf

from kimcnn_tf.config import MODES, PAD
from kimcnn_tf.model.windows import Windows, convolve, fold, slide, unrolled
from kimcnn_tf.store.model import Model, weight_names
from kimcnn_tf.store.packing import SCALE
from kimcnn_tf.store.tensors import Place
from kimcnn_tf.text.twin import GraphEncoder, Once
from kimcnn_tf.text.vocabulary import Encoder


class TextGraph:
    """`stored` is the content of the weights' file, in which the arrays lie at `places`."""

    def __init__(
        self, model: Model, stored: tf.Tensor, places: dict[str, Place], once: Once
    ) -> None:
        self.model, self.architecture = model, model.settings
        self.encoder = GraphEncoder(Encoder(model.tokenizer, model.vocabulary), once)
        names = weight_names(self.architecture)
        weights = {name: _weight(stored, places, name) for name in names}
        self.tables = [once(table) for table in self._fold(weights)]

    def sentence_vectors(self, texts: tf.Tensor) -> tf.Tensor:
        """[B, widths * F]"""
        ids = self.encoder(texts)
        branches = zip(self.tables, slide(ids, self.architecture), strict=True)
        x = tf.concat(
            [self._pool(convolve(t, windows), windows, ids) for t, windows in branches], 1
        )
        if filters := self.model.weights.filters:
            bias = tf.concat([layer.bias for layer in filters], 0)
            x = keras.activations.get(self.architecture.activation)(x + bias)
        return x

    def probabilities(self, vectors: tf.Tensor) -> tf.Tensor:
        *hidden, scores = self.model.weights.head
        for kernel, bias in hidden:
            vectors = tf.nn.relu(vectors @ kernel + bias)
        logits = vectors @ scores.kernel + scores.bias
        return tf.sigmoid(logits) if self.architecture.multi_label else tf.nn.softmax(logits)

    def _fold(self, weights: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        first, *others = (weights[f"{name}/embeddings"] for name in MODES[self.architecture.mode])
        channels = [first, *(tf.concat([x, first[x.shape[0] :]], 0) for x in others)]
        if self.architecture.encoder == "conv":
            kernels = [weights[f"conv_{width}/kernel"] for width in self.architecture.widths]
            tables = [fold(channels, unrolled(kernel)) for kernel in kernels]
        else:
            tables = [tf.reshape(tf.stack(channels, -1), [first.shape[0], -1])]
        is_word = tf.cast(tf.not_equal(tf.range(first.shape[0]), PAD), tf.float32)[:, None]
        return [table * is_word for table in tables]

    def _pool(self, values: tf.Tensor, windows: Windows, ids: tf.RaggedTensor) -> tf.Tensor:
        if self.architecture.encoder != "mean":
            return tf.math.segment_max(values, windows.text)
        count = tf.cast(tf.maximum(ids.row_lengths(), 1), tf.float32)
        return tf.math.segment_sum(values, windows.text) / count[:, None]


def _weight(stored: tf.Tensor, places: dict[str, Place], name: str) -> tf.Tensor:
    start, end, dtype, shape = places[name]
    raw = tf.strings.substr(
        stored, tf.constant(start, tf.int64), tf.constant(end - start, tf.int64)
    )
    array = tf.cast(tf.reshape(tf.io.decode_raw(raw, tf.as_dtype(dtype)), shape), tf.float32)
    return array * _weight(stored, places, name + SCALE) if name + SCALE in places else array
