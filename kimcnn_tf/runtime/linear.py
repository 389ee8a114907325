"""The bag-of-words branch, whose formula is in `store.model.LinearBranch`.

A text's words are counted in an array with a place for each word, and only the places that it
used are cleared again. So the cost follows the text's length, whatever the size of the vocabulary.
"""

from __future__ import annotations

import threading

import numpy as np

from kimcnn_tf.compiled import CACHE_LINE_BYTES, compiled, prefetch
from kimcnn_tf.config import PAD
from kimcnn_tf.store.model import LinearBranch
from kimcnn_tf.text.vocabulary import Ids

MIN_NORM = 1e-12  # as in Keras's `UnitNormalization`, so that a text without words gets zeros
_WORDS_AT_ONCE = 4
# Most counts are below this table's length, and a look-up is faster than a logarithm.
DAMPED_COUNTS = 1 + np.log(np.arange(64, dtype=np.float32).clip(min=1))


class _Scratch(threading.local):
    """Each thread's count of each word. All are 0 between calls, so no call has to clear them."""

    counts = np.zeros(0, np.uint32)


_scratch = _Scratch()


def word_counts(num_words: int) -> np.ndarray:
    """Return the calling thread's zeros, in which `add_word_scores` counts."""
    if len(_scratch.counts) < num_words:
        _scratch.counts = np.zeros(num_words, np.uint32)
    return _scratch.counts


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
def add_word_scores(branch: LinearBranch, ids: Ids, counts: np.ndarray, logits: np.ndarray) -> None:
    """Add the branch's share to the logits [texts, classes].

    Every id must have a row in the branch and a zero in `counts`. The words' scores are added up
    in the order in which the words first occur.
    """
    idf, word_scores = branch
    bounds = ids.bounds
    num_texts, num_classes = logits.shape
    row_bytes = word_scores.strides[0]
    longest = 0
    for text in range(num_texts):
        longest = max(longest, bounds[text + 1] - bounds[text])
    # Unsigned indices spare Numba its check for negative ones.
    words = np.empty(longest + _WORDS_AT_ONCE, np.uint32)
    tf_idf = np.empty(longest + _WORDS_AT_ONCE, np.float32)

    for text in range(num_texts):
        # 1. Count the words. Whether a word is new cannot be predicted, so nothing jumps on it.
        num_distinct = np.uint64(0)
        for position in range(np.uint64(bounds[text]), np.uint64(bounds[text + 1])):
            word = np.uint32(ids.values[position])
            count = counts[word]
            words[num_distinct] = word
            num_distinct += np.uint64(count == 0)
            counts[word] = count + 1

        # 2. Weigh them, clear their counts, and request their rows from memory meanwhile.
        squared_norm = 0.0
        for i in range(num_distinct):
            word = words[i]
            # This covers a row of up to 32 classes. The processor reads ahead in a longer one.
            address = word_scores.ctypes.data + word * row_bytes
            prefetch(address)  # type: ignore[call-arg]
            prefetch(address + min(CACHE_LINE_BYTES, row_bytes - 1))
            prefetch(address + row_bytes - 1)
            count = counts[word]
            damped = DAMPED_COUNTS[count] if count < len(DAMPED_COUNTS) else 1 + np.log(count)
            counts[word] = 0
            tf_idf[i] = damped * idf[word]
            squared_norm += tf_idf[i] * tf_idf[i]

        # 3. Add up their scores. Four words share each load and store of the logits.
        scale = np.float32(1 / max(np.sqrt(squared_norm), MIN_NORM))
        for i in range(num_distinct, num_distinct + np.uint64(_WORDS_AT_ONCE)):
            words[i] = PAD
            tf_idf[i] = 0
        for i in range(0, np.int64(num_distinct), _WORDS_AT_ONCE):
            weights = (tf_idf[i], tf_idf[i + 1], tf_idf[i + 2], tf_idf[i + 3])
            rows = (words[i], words[i + 1], words[i + 2], words[i + 3])
            for label in range(num_classes):
                total = np.float32(0)
                for j in range(_WORDS_AT_ONCE):
                    total += weights[j] * word_scores[rows[j], label]
                logits[text, label] += total * scale
