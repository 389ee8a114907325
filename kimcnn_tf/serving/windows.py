"""The convolution as look-ups in the precomputed table.

A window's value is the sum, over its offsets, of `vector(word) · filter[offset]`. The table holds
those products for every word, so convolving is only gathering and adding.

Shapes: B texts, V words in the vocabulary, W windows, F feature maps for each width, S slots. A
slot is one offset within the filters of one width.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from kimcnn_tf.config import Architecture
from kimcnn_tf.runtime.table import slots
from kimcnn_tf.text.graph_tokenizer import segment_ids


class Windows(NamedTuple):
    """All the windows of one width in a batch, in the order of their texts."""

    values: tf.Tensor  # [W, F] each filter's value, before the bias
    text_indices: tf.Tensor  # [W] the text that each window belongs to


def convolve(ids: tf.RaggedTensor, table: tf.Tensor, architecture: Architecture) -> list[Windows]:
    """Apply every filter to the texts.

    Args:
        ids: Each text's word ids [B, None], without padding.
        table: The precomputed products [V, S * F].
        architecture: The shape of the network.

    Returns:
        For each width, the windows that touch a text, and one of padding alone after each text.
    """
    widths = architecture.window_widths
    stride = architecture.window_stride
    slot_order = slots(widths)
    num_slots = len(slot_order)
    # [V * S, F]: a word's products for one slot are in row `word_id * S + slot`.
    products = tf.reshape(table, [-1, table.shape[1] // num_slots])

    gap = architecture.right_padding(max(widths))
    joined_ids, text_starts = _join_texts(ids, gap)
    first_rows = joined_ids * num_slots  # each token's row of `products` for slot 0
    window_limits = text_starts + ids.row_lengths() + stride

    windows_by_width = []
    for width_index, width in enumerate(widths):
        window_bounds, window_starts = tf.raw_ops.RaggedRange(
            starts=text_starts - architecture.left_padding(width),
            limits=window_limits,
            deltas=stride,
            Tsplits=tf.int32,
        )
        terms = []
        for offset in range(width):
            slot = slot_order.index((width_index, offset))
            rows = tf.gather(first_rows[offset:], window_starts) + slot
            terms.append(tf.gather(products, rows))
        windows = Windows(values=tf.add_n(terms), text_indices=segment_ids(window_bounds[1:]))
        windows_by_width.append(windows)
    return windows_by_width


def _join_texts(ids: tf.RaggedTensor, gap: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Lay the texts end to end, with `gap` zeros of padding before, between and after them.

    Returns:
        The joined ids, and the position of each text's start in them [B].
    """
    text_of_token = ids.value_rowids()
    num_tokens = tf.size(text_of_token)
    num_texts = ids.nrows()
    positions = tf.range(num_tokens) + gap * (text_of_token + 1)
    length = num_tokens + gap * (num_texts + 1)
    joined = tf.scatter_nd(positions[:, None], ids.values, [length])
    text_starts = ids.row_starts() + gap * tf.range(1, num_texts + 1)
    return joined, text_starts
