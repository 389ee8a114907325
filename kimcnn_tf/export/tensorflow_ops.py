"""The TensorFlow operations that the fast path and the SavedModel share.

One is the products of word vectors and filters, whose layout `runtime/table.py` gives. Training
precomputes them for the words of one batch, and the SavedModel for the whole vocabulary.

The other is the bag-of-words branch. The stock layers in `graph.py` count words in a dense matrix
of texts by vocabulary. A sparse product gives the same logits, in memory that follows the tokens.

Shapes: U words, D embedding dimensions, C channels, F feature maps for each width, S slots. A slot
is one offset within the filters of one width.
"""

from collections.abc import Sequence

import tensorflow as tf

from kimcnn_tf.export.arrays import Tensor
from kimcnn_tf.export.bag_of_words import bag_of_words
from kimcnn_tf.export.words import Words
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


def linear_logits(words: Words, idf: tf.Tensor, word_scores: tf.Tensor) -> tf.Tensor:
    """Return what the branch adds to the logits, [texts, classes].

    Args:
        words: The texts' words, in TensorFlow's back end.
        idf: Each word's inverse document frequency, [words].
        word_scores: Each word's score for each class, [words, classes].
    """
    bag = bag_of_words(words, Tensor(words.ids.backend, idf))
    matrix = tf.SparseTensor(
        indices=tf.stack([bag.texts.value, bag.ids.value], axis=1),
        values=bag.values.value,
        dense_shape=tf.stack([words.lengths.count().value, idf.shape[0]]),
    )
    return tf.sparse.sparse_dense_matmul(matrix, word_scores)
