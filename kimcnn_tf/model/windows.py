"""The convolution as look-ups, over a batch that is packed end to end.

A window's value is a sum, over its offsets, of `vector(word) · filter[offset]`. Given a table
of those products for each word, convolving is gathering and adding. Training builds the table
for the words of one batch, and serving for the whole vocabulary.

B texts, N tokens in all, W windows, U rows of words, D dimensions, C channels, F maps.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from kimcnn_tf.config import Architecture


class Windows(NamedTuple):
    rows: tf.Tensor  # [W, width] each window's words; row 0 is padding
    text: tf.Tensor  # [W] the text it lies in, ascending


def slide(tokens: tf.RaggedTensor, architecture: Architecture) -> list[Windows]:
    """For each width, the windows that touch a text, and one of padding alone after it."""
    gap = architecture.right_padding(max(architecture.window_widths))
    text = tokens.value_rowids()
    places = tf.range(tf.size(text)) + gap * (text + 1)
    size = tf.size(text) + gap * (tokens.nrows() + 1)
    stream = tf.scatter_nd(places[:, None], tokens.values, [size])
    origins = tokens.row_starts() + gap * tf.range(1, tokens.nrows() + 1)

    result = []
    for width in architecture.window_widths:
        ends = tokens.row_lengths() + architecture.window_stride
        splits, starts = tf.raw_ops.RaggedRange(
            starts=-architecture.left_padding(width),
            limits=ends,
            deltas=architecture.window_stride,
            Tsplits=tf.int32,
        )
        owner = tf.searchsorted(splits[1:], tf.range(tf.size(starts)), side="right")
        first = starts + tf.gather(origins, owner)
        rows = tf.gather(stream, first[:, None] + tf.range(width))
        result.append(Windows(rows, owner))
    return result


def unrolled(kernel: tf.Tensor) -> list[tf.Tensor]:
    """A Conv2D kernel [width, D, C, F] as a matrix [width * F, D] for each channel."""
    width, dimensions, channels, maps = kernel.shape
    filters = tf.transpose(kernel, [2, 0, 3, 1])
    return tf.unstack(tf.reshape(filters, [channels, width * maps, dimensions]))


def fold(channels: list[tf.Tensor], filters: list[tf.Tensor]) -> tf.Tensor:
    """The products [U, width * F] of each channel's vectors [U, D] and its unrolled filters."""
    pairs = zip(channels, filters, strict=True)
    return tf.add_n([tf.matmul(x, f, transpose_b=True) for x, f in pairs])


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
