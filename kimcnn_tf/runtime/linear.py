"""The bag-of-words branch, whose formula is in `store.model.LinearBranch`.

A text's words are counted in an array with a place for each word, and only the places that it
used are cleared again. So the cost follows the text's length, whatever the size of the vocabulary.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from kimcnn_tf.compiled import CACHE_LINE_BYTES, compiled, prefetch
from kimcnn_tf.store.model import LinearBranch

MIN_NORM = 1e-12  # as in Keras's `UnitNormalization`, so that a text without words gets zeros
WIDE = 16  # the classes that are added up at a time, if there are that many
NARROW = 4  # the same for fewer classes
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
def add_word_scores(
    branch: LinearBranch,
    ids: np.ndarray,
    bounds: np.ndarray,
    counts: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Add the branch's share to the logits [texts, classes], for the two arrays of an `Ids`.

    Every id must have a row in the branch and a zero in `counts`. The words' scores are added up
    in the order in which the words first occur.
    """
    idf, word_scores = branch
    num_texts, num_classes = logits.shape
    row_bytes = word_scores.strides[0]
    total = np.empty(num_classes, np.float32)
    longest = 0
    for text in range(num_texts):
        longest = max(longest, bounds[text + 1] - bounds[text])
    # Unsigned indices spare Numba its check for negative ones.
    words = np.empty(longest, np.uint32)
    tf_idf = np.empty(longest, np.float32)

    for text in range(num_texts):
        # 1. Count the words. Whether a word is new cannot be predicted, so nothing jumps on it.
        num_distinct = np.uint64(0)
        for position in range(np.uint64(bounds[text]), np.uint64(bounds[text + 1])):
            word = np.uint32(ids[position])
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
            weight = _damp(counts[word]) * idf[word]
            counts[word] = 0
            tf_idf[i] = weight
            squared_norm += weight * weight

        # 3. Add up their scores.
        _weighted_sum(word_scores, words[:num_distinct], tf_idf, total)
        norm = np.float32(max(np.sqrt(squared_norm), MIN_NORM))
        for i in range(num_classes):
            logits[text, i] += total[i] / norm


@compiled
def _weighted_sum(
    scores: np.ndarray, words: np.ndarray, weights: np.ndarray, total: np.ndarray
) -> None:
    """Set `total` to `weights @ scores[words]`. The last vector may overlap the one before it."""
    num_classes = len(total)
    if num_classes >= WIDE:
        for start in range(0, num_classes, WIDE):
            first = min(start, num_classes - WIDE)
            _sum_columns(scores, words, weights, total, first, WIDE)  # type: ignore[call-arg]
    elif num_classes >= NARROW:
        for start in range(0, num_classes, NARROW):
            first = min(start, num_classes - NARROW)
            _sum_columns(scores, words, weights, total, first, NARROW)  # type: ignore[call-arg]
    else:
        for first in range(num_classes):
            _sum_columns(scores, words, weights, total, first, 1)  # type: ignore[call-arg]


@numba.extending.intrinsic(prefer_literal=True)
def _sum_columns(
    _typing_context: Any, scores: Any, words: Any, weights: Any, total: Any, first: Any, size: Any
) -> tuple[Any, Callable]:
    """Compute `size` columns of `_weighted_sum` from `first` on, in one vector of registers.

    Numba's own loop over a few classes would load and store the total for every word.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        scores_value, words_value, weights_value, total_value, first_column, _ = arguments
        scores_array = context.make_array(scores)(context, builder, scores_value)
        words_array = context.make_array(words)(context, builder, words_value)
        weights_array = context.make_array(weights)(context, builder, weights_value)
        total_array = context.make_array(total)(context, builder, total_value)
        vector_type = ir.VectorType(ir.FloatType(), size.literal_value)
        all_first_lane = ir.VectorType(ir.IntType(32), size.literal_value)(None)

        def vector_at(array: Any, index: ir.Value) -> ir.Value:
            return builder.bitcast(builder.gep(array.data, [index]), vector_type.as_pointer())

        sums = cgutils.alloca_once_value(builder, vector_type(None))
        with cgutils.for_range(builder, words_array.nitems) as loop:
            word = builder.load(builder.gep(words_array.data, [loop.index]))
            row_start = builder.mul(builder.zext(word, ir.IntType(64)), total_array.nitems)
            row = builder.load(
                vector_at(scores_array, builder.add(row_start, first_column)), align=1
            )
            weight = builder.load(builder.gep(weights_array.data, [loop.index]))
            in_first_lane = builder.insert_element(vector_type(None), weight, ir.IntType(32)(0))
            in_each_lane = builder.shuffle_vector(in_first_lane, in_first_lane, all_first_lane)
            builder.store(builder.fadd(builder.load(sums), builder.fmul(row, in_each_lane)), sums)
        builder.store(builder.load(sums), vector_at(total_array, first_column), align=1)

    return numba.void(scores, words, weights, total, first, size), generate_code


@compiled
def _damp(count: int) -> np.float32:
    """Return 1 + log(count)."""
    if count < len(DAMPED_COUNTS):
        return DAMPED_COUNTS[count]
    return np.float32(1 + np.log(count))
