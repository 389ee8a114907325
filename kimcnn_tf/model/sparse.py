"""The convolution's gradients, as compiled loops.

Only the window that wins a maximum takes a gradient, and ReLU and dropout have zeroed most of
those. A slot is one offset of one width, as `runtime/table.py` orders them.

B texts, U distinct words, D dimensions, C channels, K widths, S slots, F maps.
"""

from __future__ import annotations

import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import PAD

TILE = 16  # maps at a time: a cache line of a kernel


@compiled
def winning_words(
    rows: np.ndarray, bounds: np.ndarray, starts: np.ndarray, slots: np.ndarray
) -> np.ndarray:
    """[S, F, B]: the word in each slot of each winning window, from their `starts` [B, K, F]."""
    texts, _, maps = starts.shape
    words = np.empty((len(slots), maps, texts), np.int32)
    for s in range(len(slots)):
        for f in range(maps):
            for b in range(texts):
                place = bounds[b] + starts[b, slots[s, 0], f] + slots[s, 1]
                words[s, f, b] = rows[place] if bounds[b] <= place < bounds[b + 1] else PAD
    return words


@compiled
def kernel_gradient(
    upstream: np.ndarray, words: np.ndarray, vectors: np.ndarray, result: np.ndarray, channel: int
) -> None:
    """Fills a channel of `result` [width, D, C, F]. `words` is [width, F, B]."""
    (width, dimensions, _, maps), texts = result.shape, upstream.shape[1]
    sums = np.empty((maps, dimensions), np.float32)
    factors, rows = np.empty(texts, np.float32), np.empty(texts, np.int32)
    for offset in range(width):
        for f in range(maps):
            count = 0
            for b in range(texts):
                factors[count], rows[count] = upstream[f, b], words[offset, f, b]
                count += (factors[count] != 0) & (rows[count] != PAD)
            _weighted_sum(factors[:count], rows, vectors, sums[f])
        for d in range(dimensions):
            row = result[offset, d, channel]
            for f in range(maps):
                row[f] = sums[f, d]


@compiled
def word_gradient(
    upstream: np.ndarray, words: np.ndarray, filters: np.ndarray, result: np.ndarray
) -> None:
    """Fills one channel's `result` [U, D]. `upstream` and `words` are [S * F, B]."""
    dimensions, columns = filters.shape
    transposed = np.empty((columns, dimensions), np.float32)
    for first in range(0, columns, TILE):
        for d in range(dimensions):
            for column in range(first, min(first + TILE, columns)):
                transposed[column, d] = filters[d, column]

    # A counting sort by word. What takes no gradient is filed under the padding.
    live = words * (upstream != 0)
    ends = np.zeros(len(result), np.int64)
    for word in live.ravel():
        ends[word] += 1
    ends = np.cumsum(ends)
    starts, factors, rows = (
        ends.copy(),
        np.empty(live.size, np.float32),
        np.empty(live.size, np.int32),
    )
    for column in range(columns):
        for b, word in enumerate(live[column]):
            starts[word] -= 1
            factors[starts[word]], rows[starts[word]] = upstream[column, b], column
    starts[PAD] = ends[PAD]
    for word, start in enumerate(starts):
        _weighted_sum(factors[start : ends[word]], rows[start:], transposed, result[word])


@compiled
def _weighted_sum(
    factors: np.ndarray, rows: np.ndarray, matrix: np.ndarray, total: np.ndarray
) -> None:
    """Four rows at a time, which spares most loads and stores of the total."""
    total[:] = 0
    last = len(factors) - 1
    for i in range(0, len(factors), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        w, x, y, z = matrix[rows[i]], matrix[rows[j]], matrix[rows[k]], matrix[rows[m]]
        a, b, c, d = factors[i], factors[j] * (j > i), factors[k] * (k > j), factors[m] * (m > k)
        for n in range(len(total)):
            total[n] += a * w[n] + b * x[n] + c * y[n] + d * z[n]
