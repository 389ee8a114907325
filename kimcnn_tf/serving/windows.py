"""The convolution as look-ups in the precomputed table, and the pooling of its windows.

A window's value is the sum, over its offsets, of `vector(word) · filter[offset]`. The table holds
those products for every word, so convolving is only gathering and adding.

Shapes: B texts, V words in the vocabulary, W windows, K widths, F feature maps for each width,
S slots. A slot is one offset within the filters of one width.
"""

from typing import NamedTuple

import tensorflow as tf

from kimcnn_tf.config import Architecture
from kimcnn_tf.export.arrays import rows_of_items
from kimcnn_tf.export.tensorflow_arrays import TensorFlowBackend
from kimcnn_tf.runtime.table import slots

# The windows of one width that are computed at once, which bounds the memory for a long text.
BLOCK_WINDOWS = 8192


class Windows(NamedTuple):
    """The windows of one width in a batch, in the order of their texts."""

    starts: tf.Tensor  # [W] each window's first position in the joined texts
    text_indices: tf.Tensor  # [W] the text that each window belongs to


def convolve_and_pool(
    ids: tf.RaggedTensor, table: tf.Tensor, architecture: Architecture
) -> tf.Tensor:
    """Apply every filter to the texts, and pool its values over each text's windows.

    Args:
        ids: Each text's word ids [B, None], without padding.
        table: The precomputed products [V, S * F].

    Returns:
        The pooled values [B, K * F], before the bias.
    """
    widths = architecture.window_widths
    slot_order = slots(widths)
    num_slots = len(slot_order)
    num_maps = table.shape[1] // num_slots
    # [V * S, F]: a word's products for one slot are in row `word_id * S + slot`.
    products = tf.reshape(table, [-1, num_maps])

    gap = architecture.right_padding(max(widths))
    joined_ids, text_starts = _join_texts(ids, gap)
    first_rows = joined_ids * num_slots  # each token's row of `products` for slot 0
    lengths = ids.row_lengths()
    windows = [_find_windows(text_starts, lengths, width, architecture) for width in widths]

    is_mean = architecture.encoder == "mean"
    pool = tf.math.segment_sum if is_mean else tf.math.segment_max
    combine = tf.add if is_mean else tf.maximum
    num_texts = ids.nrows()

    def pool_block(width_index: int, block: slice) -> tf.Tensor:
        """Return [B, F] for a block of one width's windows, with 0 for a text that has none."""
        starts = windows[width_index].starts[block]
        terms = []
        for offset in range(widths[width_index]):
            slot = slot_order.index((width_index, offset))
            rows = tf.gather(first_rows, starts + offset) + slot
            terms.append(tf.gather(products, rows))
        pooled = pool(tf.add_n(terms), windows[width_index].text_indices[block])
        return tf.pad(pooled, [[0, num_texts - tf.shape(pooled)[0]], [0, 0]])

    def add_block(first_window: tf.Tensor, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        block = slice(first_window, first_window + BLOCK_WINDOWS)
        block_pooled = tf.concat([pool_block(i, block) for i in range(len(widths))], 1)
        return block.stop, combine(pooled, block_pooled)

    # A 0 changes no sum, and no maximum either, since each text has a window of padding alone.
    num_features = len(widths) * num_maps
    num_windows = tf.reduce_max([tf.size(of_width.starts) for of_width in windows])
    _, pooled = tf.while_loop(
        cond=lambda first_window, _: first_window < num_windows,
        body=add_block,
        loop_vars=(0, tf.zeros([num_texts, num_features])),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, num_features])),
        parallel_iterations=1,
    )
    if is_mean:
        return pooled / tf.cast(tf.maximum(lengths, 1), tf.float32)[:, None]
    return pooled


def _find_windows(
    text_starts: tf.Tensor, lengths: tf.Tensor, width: int, architecture: Architecture
) -> Windows:
    """Return the windows that touch a text, and one of padding alone after each text."""
    stride = architecture.window_stride
    bounds, starts = tf.raw_ops.RaggedRange(
        starts=text_starts - architecture.left_padding(width),
        limits=text_starts + lengths + stride,
        deltas=stride,
        Tsplits=tf.int32,
    )
    texts = rows_of_items(TensorFlowBackend().wrap(bounds[1:]))
    return Windows(starts=starts, text_indices=tf.cast(texts.value, tf.int32))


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
