"""The convolution as look-ups, over a batch that is packed end to end.

A window's value is a sum, over its offsets, of `vector(word) · filter[offset]`. Given a table
of those products for each word, convolving is gathering and adding.

V words, S slots, F maps, W windows.
"""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from kimcnn_tf.config import Architecture
from kimcnn_tf.runtime.table import slots
from kimcnn_tf.text.graph_tokenizer import owners


def convolve(
    tokens: tf.RaggedTensor, table: tf.Tensor, architecture: Architecture
) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
    """For each width, the windows' values [W, F] and their texts [W], from a table [V, S * F].

    These are the windows that touch a text, and one of padding alone after it.
    """
    widths, stride = architecture.window_widths, architecture.window_stride
    order, gap = slots(widths), architecture.right_padding(max(widths))
    products = tf.reshape(table, [-1, table.shape[1] // len(order)])
    text = tokens.value_rowids()
    places = tf.range(tf.size(text)) + gap * (text + 1)
    size = tf.size(text) + gap * (tokens.nrows() + 1)
    stream = tf.scatter_nd(places[:, None], tokens.values * len(order), [size])
    origins = tokens.row_starts() + gap * tf.range(1, tokens.nrows() + 1)
    ends = origins + tokens.row_lengths() + stride

    for k, width in enumerate(widths):
        splits, starts = tf.raw_ops.RaggedRange(
            starts=origins - architecture.left_padding(width),
            limits=ends,
            deltas=stride,
            Tsplits=tf.int32,
        )
        rows = [tf.gather(stream[i:], starts) + order.index((k, i)) for i in range(width)]
        yield tf.add_n([tf.gather(products, row) for row in rows]), owners(splits[1:])
