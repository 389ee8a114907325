"""The bag-of-words branch, whose formula is in `store.model.LinearBranch`.

A text's words are counted in a small hash table. So the cost follows the text's length, whatever
the size of the vocabulary.
"""

from __future__ import annotations

import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.runtime.kernel import CACHE_LINE_BYTES, prefetch
from kimcnn_tf.store.model import LinearBranch
from kimcnn_tf.text.vocabulary import Ids

MIN_NORM = 1e-12  # as in Keras's `UnitNormalization`, so that a text without words gets zeros
BUCKETS_PER_TOKEN = 4  # the hash table stays this empty, so that collisions are rare
HASH_MULTIPLIER = 0x9E3779B1  # 2³² over the golden ratio, which spreads neighbouring ids apart
# Most counts are below this table's length, and a look-up is faster than a logarithm.
DAMPED_COUNTS = 1 + np.log(np.arange(64, dtype=np.float32).clip(min=1))


def linear_logits(branch: LinearBranch, ids: Ids) -> np.ndarray:
    """Return what the branch adds to each text's logits, [texts, classes] in float32.

    Every id must have a row in the branch, since compiled code reads it without a check.
    """
    return _linear_logits(ids.values, ids.bounds, branch.idf, branch.word_scores)


def token_contributions(branch: LinearBranch, word_ids: np.ndarray, class_id: int) -> np.ndarray:
    """Split what the branch adds to one logit of one text among the text's tokens.

    The occurrences of a word share its term equally.
    """
    words, word_of_token, counts = np.unique(word_ids, return_inverse=True, return_counts=True)
    tf_idf = (1 + np.log(counts)) * branch.idf[words]
    norm = max(float(np.linalg.norm(tf_idf)), MIN_NORM)
    terms = tf_idf / norm * branch.word_scores[words, class_id]
    return (terms / counts)[word_of_token]


@compiled
def _linear_logits(
    ids: np.ndarray, bounds: np.ndarray, idf: np.ndarray, word_scores: np.ndarray
) -> np.ndarray:
    """Count each text's words, and add up their scores.

    The words are added in the order in which they first occur. The size of the hash table, which
    depends on the batch, therefore changes no rounding.
    """
    num_texts = len(bounds) - 1
    num_classes = word_scores.shape[1]
    row_bytes = word_scores.strides[0]
    logits = np.zeros((num_texts, num_classes), np.float32)

    longest = 0
    for text in range(num_texts):
        longest = max(longest, bounds[text + 1] - bounds[text])
    max_distinct = min(longest, len(idf))
    num_buckets = 1
    while num_buckets <= BUCKETS_PER_TOKEN * max_distinct:
        num_buckets *= 2
    # Unsigned indices spare Numba its check for negative ones.
    words = np.zeros(num_buckets, np.uint32)
    counts = np.zeros(num_buckets, np.uint32)  # a bucket is empty while its count is 0
    used_buckets = np.empty(max_distinct + 1, np.uint32)

    for text in range(num_texts):
        # 1. Count the words, and request their rows from memory meanwhile.
        num_distinct = 0
        for position in range(bounds[text], bounds[text + 1]):
            word = np.uint32(ids[position])
            prefetch(idf.ctypes.data + word * idf.itemsize)  # type: ignore[call-arg]
            # This covers a row of up to 32 classes. The processor reads ahead in a longer one.
            address = word_scores.ctypes.data + word * row_bytes
            prefetch(address)
            prefetch(address + CACHE_LINE_BYTES)
            prefetch(address + row_bytes - 1)

            bucket = np.uint32(((word * HASH_MULTIPLIER) % 2**32 * num_buckets) >> 32)
            # Whether a word is new cannot be predicted, so nothing here jumps on it.
            while (words[bucket] != word) & (counts[bucket] != 0):
                bucket = np.uint32((bucket + 1) & (num_buckets - 1))
            used_buckets[num_distinct] = bucket
            num_distinct += counts[bucket] == 0
            words[bucket] = word
            counts[bucket] += 1

        # 2. Add up the words' scores, and empty their buckets for the next text.
        text_logits = logits[text]
        squared_norm = 0.0
        for bucket in used_buckets[:num_distinct]:
            word = words[bucket]
            tf_idf = _damp(counts[bucket]) * idf[word]
            counts[bucket] = 0
            squared_norm += tf_idf * tf_idf
            scores = word_scores[word]
            for i in range(num_classes):
                text_logits[i] += tf_idf * scores[i]

        norm = np.float32(max(np.sqrt(squared_norm), MIN_NORM))
        for i in range(num_classes):
            text_logits[i] /= norm
    return logits


@compiled
def _damp(count: int) -> np.float32:
    """Return 1 + log(count)."""
    if count < len(DAMPED_COUNTS):
        return DAMPED_COUNTS[count]
    return np.float32(1 + np.log(count))
