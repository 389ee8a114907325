"""The input of the bag-of-words branch, as an array program."""

from typing import NamedTuple

from kimcnn_tf.export.arrays import Tensor, full, scatter, segment_sum
from kimcnn_tf.export.words import Words
from kimcnn_tf.runtime.linear import MIN_NORM

_ID_LIMIT = 2**31  # above every word id


class BagOfWords(NamedTuple):
    """A sparse matrix of texts by words, with an entry for each distinct word of each text."""

    texts: Tensor
    ids: Tensor
    values: Tensor


def bag_of_words(words: Words, idf: Tensor) -> BagOfWords:
    """Return each text's TF-IDF vector at length 1, as `LinearBranch` defines it.

    Args:
        words: The texts' words.
        idf: The inverse document frequency of each word in the vocabulary.
    """
    # One number stands for each pair of a text and a word, so that the pairs can be counted.
    pairs, pair_of_word = (words.texts * _ID_LIMIT + words.ids).unique()
    counts = segment_sum(1, pair_of_word, pairs.count())
    texts = pairs // _ID_LIMIT
    ids = pairs % _ID_LIMIT

    tf_idf = (counts.to_float().log() + 1.0) * idf[ids]
    squared_norms = scatter(full(words.lengths.count(), 0.0), texts, tf_idf * tf_idf, "add")
    norms = squared_norms.at_least(MIN_NORM**2).sqrt()
    return BagOfWords(texts=texts, ids=ids, values=tf_idf / norms[texts])
