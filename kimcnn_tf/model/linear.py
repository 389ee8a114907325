"""The bag-of-words branch as a sparse product, for the fast path and for the SavedModel.

The stock layers in `graph.py` count words in a dense matrix of texts by vocabulary. These
operations give the same logits, in memory that follows the number of tokens.
"""

from __future__ import annotations

import tensorflow as tf

from kimcnn_tf.runtime.linear import MIN_NORM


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
