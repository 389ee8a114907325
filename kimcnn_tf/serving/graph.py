"""Raw text to probabilities in stock TensorFlow ops, with the filters folded into the vectors.

B texts, F maps.
"""

from __future__ import annotations

import math

import keras
import tensorflow as tf

from kimcnn_tf.config import MODES, PAD
from kimcnn_tf.model.products import unroll_filters, word_filter_products
from kimcnn_tf.runtime.table import BLOCK, table_shape
from kimcnn_tf.serving.loading import Loading
from kimcnn_tf.serving.windows import convolve
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.graph_tokenizer import GraphEncoder

# A request is answered in parts of about this many bytes, a few at a time. That bounds its memory.
PART_BYTES, BYTES_PER_TEXT, PARTS_AT_ONCE = 16_000, 8, 4
MAX_OUTPUT_BYTES = 100_000_000
BYTES_PER_CLASS = 40  # a name and a score


class TextGraph:
    def __init__(self, model: Model, loading: Loading) -> None:
        self.model, self.architecture = model, model.settings
        self.encoder = GraphEncoder(model.encoder(), loading.once)
        self.table = self._fold(loading)
        self.features = len(model.weights.head[0].kernel)
        each = max(4 * self.features, BYTES_PER_CLASS * len(model.classes))
        self.max_texts = MAX_OUTPUT_BYTES // each

    def sentence_vectors(self, texts: tf.Tensor) -> tf.Tensor:
        """[B, widths * F]"""
        rule = f"A request may hold {self.max_texts:,} texts. Send this one in parts; it holds"
        check = tf.raw_ops.Assert(
            condition=tf.size(texts) <= self.max_texts, data=[tf.constant(rule), tf.size(texts)]
        )
        with tf.control_dependencies([check]):
            sizes = tf.minimum(tf.strings.length(texts), self.encoder.tokenizer.max_bytes)
        part = tf.cumsum(tf.cast(sizes + BYTES_PER_TEXT, tf.int64), exclusive=True) // PART_BYTES
        bounds = tf.pad(tf.cumsum(tf.unique_with_counts(part).count), [[1, 0]])

        def answer(i: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            return i + 1, parts.write(i, self._pool(texts[bounds[i] : bounds[i + 1]]))

        count, shape = tf.size(bounds) - 1, [None, self.features]
        parts = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=shape)
        _, parts = tf.while_loop(
            lambda i, _: i < count, answer, (0, parts), parallel_iterations=PARTS_AT_ONCE
        )
        x = parts.concat()
        if filters := self.model.weights.filters:
            x += tf.concat([layer.bias for layer in filters], 0)
        return keras.activations.get(self.architecture.feature_activation)(x)

    def probabilities(self, vectors: tf.Tensor) -> tf.Tensor:
        *hidden, scores = self.model.weights.head
        for kernel, bias in hidden:
            vectors = tf.nn.relu(vectors @ kernel + bias)
        logits = vectors @ scores.kernel + scores.bias
        return tf.sigmoid(logits) if self.architecture.multi_label else tf.nn.softmax(logits)

    def _pool(self, texts: tf.Tensor) -> tf.Tensor:
        ids = self.encoder(texts)
        branches = list(convolve(ids, self.table, self.architecture))
        if self.architecture.encoder != "mean":
            return tf.concat([tf.math.segment_max(*branch) for branch in branches], 1)
        count = tf.cast(tf.maximum(ids.row_lengths(), 1), tf.float32)
        return tf.math.segment_sum(*branches[0]) / count[:, None]

    def _fold(self, loading: Loading) -> tf.Tensor:
        """A block of words at a time, so that loading needs little more than the table."""
        words, columns = table_shape(self.model)
        names = [f"{name}/embeddings" for name in MODES[self.architecture.mode]]
        widths = self.architecture.widths if self.model.weights.filters else ()
        filters = widths and unroll_filters([loading.weight(f"conv_{w}/kernel") for w in widths])

        def block(i: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            first, *others = (loading.rows(name, i * BLOCK, BLOCK) for name in names)
            channels = [first, *(tf.concat([x, first[tf.shape(x)[0] :]], 0) for x in others)]
            rows = tf.range(tf.shape(first)[0]) + i * BLOCK
            if filters:
                products = word_filter_products(channels, filters)
            else:
                products = tf.reshape(tf.stack(channels, -1), [-1, columns])
            return rows, products * tf.cast(tf.not_equal(rows, PAD), tf.float32)[:, None]

        return loading.in_blocks([words, columns], math.ceil(words / BLOCK), block)
