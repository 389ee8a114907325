"""The graph's sentence vectors and their gradients, without the work that cannot change them.

Each distinct word of a batch meets all the filters in one matrix product. The runtime's kernel
pools the result without padding, and only the window that wins a maximum takes a gradient.

B texts, U distinct words, D dimensions, C channels, K widths, S slots, F maps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import PAD, Architecture
from kimcnn_tf.model.products import unroll_filters, word_filter_products
from kimcnn_tf.model.sparse import kernel_gradient, winning_words, word_gradient
from kimcnn_tf.runtime.kernel import branches, max_pool
from kimcnn_tf.runtime.table import slots

ALIGNMENT = 64  # TensorFlow takes such an array over without a copy


def sentence_vectors(
    ids: tf.Tensor,
    embeddings: Sequence[keras.layers.Embedding],
    convolutions: Sequence[keras.layers.Conv2D],
    architecture: Architecture,
    noise: Callable[[tf.Tensor], tf.Tensor] | None = None,
) -> tf.Tensor:
    """[B, K * F] from padded ids. `noise` is applied to each token's vectors."""
    tokens, bounds = _unpad(ids)
    words = tf.concat([tf.constant([PAD], tf.int64), tokens], 0)
    if noise is None:
        words, rows = tf.unique(words, tf.int64)
    else:  # every occurrence of a word now has a vector of its own
        rows = tf.range(tf.size(words, tf.int64)) * tf.sign(words)

    # Gathering from the variable itself spares a copy of the whole table.
    channels = [tf.gather(layer.embeddings.value, words) for layer in embeddings]
    if noise is not None:
        channels = [noise(channel) for channel in channels]

    kernels = [tf.convert_to_tensor(conv.kernel) for conv in convolutions]
    pool, inputs = _pooling(architecture), (channels, kernels, rows[1:], bounds)
    # TensorFlow never frees a graph that holds a custom gradient. So this one gets a graph of its
    # own, which all models of a shape share and which holds no weights.
    run = pool.python_function if tf.executing_eagerly() else pool.get_concrete_function(*inputs)
    pairs = zip(convolutions, tf.unstack(run(*inputs), axis=1), strict=True)
    return tf.concat([conv.activation(maxima + conv.bias) for conv, maxima in pairs], 1)


def _unpad(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The tokens end to end, and each text's bounds. A 0 before a word stays, as a zero vector."""
    ids = tf.pad(tf.cast(ids, tf.int64), [[0, 0], [0, 1]])
    places = tf.range(1, tf.shape(ids, tf.int64)[1] + 1)
    lengths = tf.reduce_max(tf.cast(tf.not_equal(ids, PAD), tf.int64) * places, axis=1)
    tokens = tf.gather_nd(ids, tf.where(places <= lengths[:, None]))
    return tokens, tf.pad(tf.cumsum(lengths), [[1, 0]])


@functools.cache
def _pooling(architecture: Architecture) -> tf.types.experimental.PolymorphicFunction:
    """From channels [U, D], kernels [width, D, C, F] and the tokens, to the maxima [B, K, F]."""
    loops, widths = _Loops(architecture), architecture.widths
    call = functools.partial(tf.numpy_function, stateful=False)

    def with_tokens(channels: list, kernels: list, rows: tf.Tensor, bounds: tf.Tensor) -> tf.Tensor:
        @tf.custom_gradient
        def pool(channels: list, kernels: list) -> tuple[tf.Tensor, Callable]:
            filters = unroll_filters(kernels)
            inputs = [word_filter_products(channels, filters), rows, bounds]
            maxima, words = call(loops.forward, inputs, [tf.float32, tf.int32])

            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                common = [tf.transpose(upstream, [1, 2, 0]), words]
                # These run side by side. TensorFlow prunes the frozen channel's, which none reads.
                by_word = [
                    call(loops.by_word, [*common, f, tf.shape(x)], tf.float32)
                    for x, f in zip(channels, filters, strict=True)
                ]
                by_kernel = [
                    call(loops.by_kernel, [k, *common, *channels], tf.float32)
                    for k in range(len(widths))
                ]
                pairs = zip(by_word + by_kernel, channels + kernels, strict=True)
                return [tf.ensure_shape(gradient, x.shape) for gradient, x in pairs]

            return tf.ensure_shape(maxima, [None, len(widths), architecture.maps]), backward

        return pool(channels, kernels)

    return tf.function(with_tokens, autograph=False)


class _Loops:
    """The compiled parts, on NumPy arrays. `upstream` is [K, F, B], and `words` [S, F, B]."""

    def __init__(self, architecture: Architecture) -> None:
        self.widths, self.maps = architecture.widths, architecture.maps
        self.slots = np.array(slots(self.widths))
        self.branches, self.stride = branches(architecture), architecture.stride

    def forward(self, table: np.ndarray, rows: np.ndarray, bounds: np.ndarray) -> list[np.ndarray]:
        maxima = _empty(len(bounds) - 1, len(self.widths), self.maps)
        starts, rows = np.empty(maxima.shape, np.int32), rows.astype(np.int32)
        table[PAD] = 0
        max_pool(rows, bounds, table, self.branches, self.stride, maxima, starts)
        return [maxima, winning_words(rows, bounds, starts, self.slots)]

    def by_kernel(
        self, k: int, upstream: np.ndarray, words: np.ndarray, *channels: np.ndarray
    ) -> np.ndarray:
        kernel = _empty(self.widths[k], channels[0].shape[1], len(channels), self.maps)
        own = np.flatnonzero(self.slots[:, 0] == k)[::-1]  # by offset
        for c, vectors in enumerate(channels):
            kernel_gradient(upstream[k], words[own], vectors, kernel, c)
        return kernel

    def by_word(
        self, upstream: np.ndarray, words: np.ndarray, filters: np.ndarray, shape: np.ndarray
    ) -> np.ndarray:
        result, flat = _empty(*shape), (filters.shape[1], words.shape[2])
        word_gradient(
            upstream[self.slots[:, 0]].reshape(flat), words.reshape(flat), filters, result
        )
        return result


def _empty(*shape: int) -> np.ndarray:
    size = 4 * int(np.prod(shape))
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(np.float32).reshape(shape)
