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

from kimcnn_tf.runtime.linear import MIN_NORM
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


def linear_logits(ids: tf.RaggedTensor, idf: tf.Tensor, word_scores: tf.Tensor) -> tf.Tensor:
    """Return what the branch adds to the logits, [texts, classes].

    Args:
        ids: Each text's word ids [texts, None], without padding.
        idf: Each word's inverse document frequency, [words].
        word_scores: Each word's score for each class, [words, classes].
    """
    num_words = idf.shape[0]
    num_texts = tf.cast(ids.nrows(), tf.int64)
    # One number stands for each pair of a text and a word, so that the pairs can be counted.
    pair_of_token = tf.cast(ids.value_rowids(), tf.int64) * num_words + tf.cast(
        ids.values, tf.int64
    )
    pairs, _, counts = tf.unique_with_counts(pair_of_token)
    texts = pairs // num_words
    words = pairs % num_words

    tf_idf = (1 + tf.math.log(tf.cast(counts, tf.float32))) * tf.gather(idf, words)
    squared_norms = tf.math.unsorted_segment_sum(tf_idf * tf_idf, texts, num_texts)
    inverse_norms = tf.math.rsqrt(tf.maximum(squared_norms, MIN_NORM**2))
    bag_of_words = tf.SparseTensor(
        indices=tf.stack([texts, words], axis=1),
        values=tf_idf * tf.gather(inverse_norms, texts),
        dense_shape=tf.stack([num_texts, num_words]),
    )
    return tf.sparse.sparse_dense_matmul(bag_of_words, word_scores)
