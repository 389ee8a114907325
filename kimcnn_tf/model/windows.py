"""The convolution as look-ups, over a batch that is packed end to end.

A window's value is a sum, over its offsets, of `vector(word) · filter[offset]`. Given a table
of those products for each word, convolving is gathering and adding. Training builds the table
for the words of one batch, and serving for the whole vocabulary.

B texts, N tokens in all, W windows, U rows of words, F maps.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from kimcnn_tf.config import Architecture


class Windows(NamedTuple):
    rows: tf.Tensor  # [W, width] each window's words; row 0 is padding
    text: tf.Tensor  # [W] the text it lies in, ascending
    start: tf.Tensor  # [W] its first token's place in that text, negative in the padding


def slide(tokens: tf.RaggedTensor, spec: Architecture) -> list[Windows]:
    """For each width, the windows that touch a text, and one of padding alone after it."""
    gap = spec.right_padding(max(spec.widths))
    text = tokens.value_rowids()
    places = tf.range(tf.size(text)) + gap * (text + 1)
    size = tf.size(text) + gap * (tokens.nrows() + 1)
    stream = tf.scatter_nd(places[:, None], tokens.values, [size])
    origins = tokens.row_starts() + gap * tf.range(1, tokens.nrows() + 1)

    result = []
    for width in spec.widths:
        ends = tokens.row_lengths() + spec.stride
        splits, starts = tf.raw_ops.RaggedRange(
            starts=-spec.left_padding(width), limits=ends, deltas=spec.stride, Tsplits=tf.int32
        )
        owner = tf.searchsorted(splits[1:], tf.range(tf.size(starts)), side="right")
        first = starts + tf.gather(origins, owner)
        rows = tf.gather(stream, first[:, None] + tf.range(width))
        result.append(Windows(rows, owner, starts))
    return result


def convolve(table: tf.Tensor, windows: Windows) -> tf.Tensor:
    """[W, F] from products [U, width * F], before the bias."""
    width = windows.rows.shape[1]
    slices = tf.reshape(table, [-1, table.shape[1] // width])
    slots = tf.reshape(windows.rows * width + tf.range(width), [-1])
    return tf.sparse.segment_sum(slices, slots, tf.range(tf.size(slots)) // width)


def winners(values: tf.Tensor, maxima: tf.Tensor, windows: Windows) -> tf.Tensor:
    """[B, F]: a window at which each text's maximum is reached."""
    won = tf.cast(tf.equal(values, tf.gather(maxima, windows.text)), tf.int32)
    return tf.math.segment_max(won * tf.range(tf.size(windows.text))[:, None], windows.text)
