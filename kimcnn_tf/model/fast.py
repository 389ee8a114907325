"""The graph's sentence vectors and their gradients, without the work that cannot change them.

Each distinct word of a batch meets the filters once, padding is never computed, and only the
window that wins a maximum takes a gradient.

B texts, U distinct words, D dimensions, C channels, F maps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from kimcnn_tf.config import PAD, Architecture
from kimcnn_tf.model.windows import Windows, convolve, fold, slide, unrolled, winners


def sentence_vectors(
    ids: tf.Tensor,
    embeddings: Sequence[keras.layers.Embedding],
    convolutions: Sequence[keras.layers.Conv2D],
    architecture: Architecture,
    noise: Callable[[tf.Tensor], tf.Tensor] | None = None,
) -> tf.Tensor:
    """[B, F * widths] from padded ids. `noise` is applied to each token's vectors."""
    tokens = _unpad(ids)
    words = tf.concat([[PAD], tokens.values], 0)
    if noise is None:
        words, rows = tf.unique(words)
    else:  # every occurrence of a word now has a vector of its own
        rows = tf.range(tf.size(words))

    is_word = tf.cast(tf.not_equal(words, PAD), tf.float32)[:, None]
    # Gathering from the variable itself spares a copy of the whole table.
    channels = [tf.gather(layer.embeddings.value, words) * is_word for layer in embeddings]
    if noise is not None:
        channels = [noise(channel) for channel in channels]

    pooled = []
    for conv, windows in zip(
        convolutions, slide(tokens.with_values(rows[1:]), architecture), strict=True
    ):
        maxima = _max_over_time(channels, tf.convert_to_tensor(conv.kernel), windows)
        pooled.append(conv.activation(maxima + conv.bias))
    return tf.concat(pooled, 1)


def _unpad(ids: tf.Tensor) -> tf.RaggedTensor:
    """Drops the padding on the right. A 0 before a word stays, as a zero vector."""
    ids = tf.pad(tf.cast(ids, tf.int32), [[0, 0], [0, 1]])
    places = tf.range(1, tf.shape(ids)[1] + 1)
    lengths = tf.reduce_max(tf.where(tf.not_equal(ids, PAD), places, 0), axis=1)
    values = tf.gather_nd(ids, tf.where(places <= lengths[:, None]))
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


def _max_over_time(channels: list[tf.Tensor], kernel: tf.Tensor, windows: Windows) -> tf.Tensor:
    """[B, F] from C channels [U, D] and a Conv2D kernel [width, D, C, F]."""
    inputs = channels, unrolled(kernel), windows
    if tf.executing_eagerly():
        return _pool.python_function(*inputs)
    # TensorFlow never frees a graph that holds a custom gradient. So this one gets a graph of its
    # own, which all models share and which holds no weights.
    return _pool.get_concrete_function(*inputs)(*inputs)


@tf.function(autograph=False)
def _pool(channels: list[tf.Tensor], filters: list[tf.Tensor], windows: Windows) -> tf.Tensor:
    @tf.custom_gradient
    def pool(channels: list[tf.Tensor], filters: list[tf.Tensor]) -> tuple[tf.Tensor, Callable]:
        table = fold(channels, filters)
        values = convolve(table, windows)
        maxima = tf.math.segment_max(values, windows.text)

        def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
            best = winners(values, maxima, windows)
            by_slice = _table_gradient(upstream, best, windows, tf.shape(table)[0])
            by_word = tf.raw_ops.SparseMatrixTranspose(input=by_slice, type=tf.float32)
            # TensorFlow prunes the frozen channel's product, which nothing reads.
            return [_times(by_word, f) for f in filters] + [_times(by_slice, x) for x in channels]

        return maxima, backward

    return pool(channels, filters)


def _table_gradient(
    upstream: tf.Tensor, best: tf.Tensor, windows: Windows, words: tf.Tensor
) -> tf.Tensor:
    """The table's gradient, transposed, as a CSR matrix [width * F, U].

    ReLU and dropout have zeroed most of `upstream`; each entry left reaches `width` cells.
    """
    width, maps = windows.rows.shape[1], best.shape[1]
    live = tf.where(tf.not_equal(tf.transpose(upstream), 0))  # ordered by map, as CSR needs
    cells = live[:, 1] * maps + live[:, 0]
    winner = tf.gather(tf.reshape(best, [-1]), cells)
    word = tf.cast(tf.transpose(tf.gather(windows.rows, winner)), tf.int64)  # [width, live]
    slices = live[:, 0] + maps * tf.range(width, dtype=tf.int64)[:, None]
    return tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.transpose(tf.reshape(tf.stack([slices, word]), [2, -1])),
        values=tf.tile(tf.gather(tf.reshape(upstream, [-1]), cells), [width]),
        dense_shape=tf.cast([width * maps, words], tf.int64),
    )


def _times(sparse: tf.Tensor, dense: tf.Tensor) -> tf.Tensor:
    product = tf.raw_ops.SparseMatrixMatMul(a=sparse, b=dense)
    return tf.ensure_shape(product, [None, dense.shape[1]])
