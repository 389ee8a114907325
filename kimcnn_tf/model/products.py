"""The products of word vectors and filters, in TensorFlow. `runtime/table.py` gives their layout.

Training precomputes them for the words of one batch, and the SavedModel for the whole vocabulary.

Shapes: U words, D embedding dimensions, C channels, F feature maps for each width, S slots. A slot
is one offset within the filters of one width.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from kimcnn_tf.runtime.table import slots


def unroll_filters(kernels: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Rearrange the Conv2D kernels [width, D, C, F] into one matrix [D, S * F] for each channel."""
    by_offset = [tf.unstack(kernel) for kernel in kernels]
    widths = [kernel.shape[0] for kernel in kernels]
    by_slot = [by_offset[width_index][offset] for width_index, offset in slots(widths)]
    side_by_side = tf.concat(by_slot, -1)  # [D, C, S * F]
    return tf.unstack(side_by_side, axis=1)


def word_filter_products(channels: Sequence[tf.Tensor], filters: Sequence[tf.Tensor]) -> tf.Tensor:
    """Return each word's product with each slot of each filter, summed over the channels.

    Args:
        channels: Each channel's word vectors [U, D].
        filters: Each channel's matrix [D, S * F] from `unroll_filters`.

    Returns:
        The products [U, S * F].
    """
    return tf.add_n([vectors @ matrix for vectors, matrix in zip(channels, filters, strict=True)])
