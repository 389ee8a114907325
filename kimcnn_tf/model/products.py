"""Folding the filters into word vectors, in TensorFlow. `runtime/table.py` gives the layout.

Training folds the words of one batch, and the SavedModel the whole vocabulary.

U words, D dimensions, C channels, S slots, F maps.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from kimcnn_tf.runtime.table import slots


def unroll_filters(kernels: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Conv2D kernels [width, D, C, F] as one matrix [D, S * F] for each channel."""
    offsets = [tf.unstack(kernel) for kernel in kernels]
    order = slots([len(each) for each in offsets])
    return tf.unstack(tf.concat([offsets[k][offset] for k, offset in order], -1), axis=1)


def word_filter_products(channels: Sequence[tf.Tensor], filters: Sequence[tf.Tensor]) -> tf.Tensor:
    """The products [U, S * F] of each channel's vectors [U, D] and its unrolled filters."""
    return tf.add_n([x @ f for x, f in zip(channels, filters, strict=True)])
