"""The SavedModel's convolution, which `export/windows.py` computes a block of windows at a time.

Shapes: B texts, V words in the vocabulary, K widths, F feature maps for each width, S slots. A slot
is one offset within the filters of one width.
"""

import tensorflow as tf

from kimcnn_tf.config import Architecture
from kimcnn_tf.export.arrays import Tensor
from kimcnn_tf.export.windows import JoinedTexts, Windows
from kimcnn_tf.export.words import Words
from kimcnn_tf.runtime.table import slots

# The windows of one width that are computed at once, which bounds the memory for a long text.
BLOCK_WINDOWS = 8192


def convolve_and_pool(words: Words, table: tf.Tensor, architecture: Architecture) -> tf.Tensor:
    """Apply every filter to the texts, and pool its values over each text's windows.

    Args:
        words: The texts' words.
        table: The precomputed products [V, S * F].

    Returns:
        The pooled values [B, K * F], before the bias.
    """
    backend = words.ids.backend
    widths = architecture.window_widths
    slot_order = slots(widths)
    num_slots = len(slot_order)
    num_maps = table.shape[1] // num_slots
    # [V * S, F]: a word's products for one slot are in row `word_id * S + slot`.
    products = Tensor(backend, table).reshape([-1, num_maps])
    joined = JoinedTexts(words, architecture)
    first_rows = joined.ids * num_slots
    windows = [joined.windows(width) for width in widths]

    def pool_block(width_index: int, block: slice) -> tf.Tensor:
        """Return [B, F] for a block of one width's windows, with 0 for a text that has none."""
        in_block = Windows(*(Tensor(backend, each.value[block]) for each in windows[width_index]))
        offsets = range(widths[width_index])
        own_slots = [slot_order.index((width_index, offset)) for offset in offsets]
        return joined.pool(in_block, products, first_rows, own_slots).value

    combine = tf.add if architecture.encoder == "mean" else tf.maximum

    def add_block(first_window: tf.Tensor, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        block = slice(first_window, first_window + BLOCK_WINDOWS)
        block_pooled = tf.concat([pool_block(i, block) for i in range(len(widths))], 1)
        return block.stop, combine(pooled, block_pooled)

    num_features = len(widths) * num_maps
    num_windows = tf.reduce_max([tf.size(of_width.starts.value) for of_width in windows])
    _, pooled = tf.while_loop(
        cond=lambda first_window, _: first_window < num_windows,
        body=add_block,
        loop_vars=(0, tf.zeros([tf.size(words.lengths.value), num_features])),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, num_features])),
        parallel_iterations=1,
    )
    return pooled
