"""The gradients of the convolution and the max-pooling, as loops that Numba compiles.

Only the window that wins a maximum has a gradient, and ReLU and dropout have made most of those
zero. These loops visit only the rest. They name a word by its row in the batch's vectors [U, D].

Shapes: B texts, N tokens, U distinct words, D embedding dimensions, C channels, K filter widths,
F feature maps for each width, S slots. A slot is one offset within the filters of one width, and
`runtime/table.py` gives the slots' order.
"""

import numpy as np

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import PAD

# Unused columns after each row of a matrix that is then read by column. Without them, rows of 512
# numbers would all compete for the same few places in the processor's cache.
SPARE_COLUMNS = 16


@compiled
def find_winning_words(
    token_rows: np.ndarray, text_bounds: np.ndarray, window_starts: np.ndarray, slots: np.ndarray
) -> np.ndarray:
    """Return the word in each slot of each winning window, as [S, F, B].

    Args:
        token_rows: The word of each token, with the texts end to end [N].
        text_bounds: Where each text starts in `token_rows`, and where the last ends [B + 1].
        window_starts: Where each winning window starts within its text [B, K, F]. A window may
            reach past either end of the text, and holds padding there.
        slots: For each slot, the index of its width and its offset [S, 2].
    """
    num_texts, _, num_maps = window_starts.shape
    winners = np.empty((len(slots), num_maps, num_texts), np.int32)
    for slot in range(len(slots)):
        width_index = slots[slot, 0]
        offset = slots[slot, 1]
        for feature in range(num_maps):
            for text in range(num_texts):
                position = text_bounds[text] + window_starts[text, width_index, feature] + offset
                is_in_text = text_bounds[text] <= position < text_bounds[text + 1]
                winners[slot, feature, text] = token_rows[position] if is_in_text else PAD
    return winners


@compiled
def fill_kernel_gradient(
    upstream: np.ndarray,
    winners: np.ndarray,
    channels: tuple[np.ndarray, ...],
    gradient: np.ndarray,
) -> None:
    """Write the gradient of one width's kernel.

    At each offset, a filter's gradient is a weighted sum of the vectors of its winning words.

    Args:
        upstream: The gradient of this width's maxima [F, B].
        winners: The word at each offset of each winning window [width, F, B].
        channels: Each channel's word vectors [U, D].
        gradient: The array to write to [width, D, C, F].
    """
    width, dimensions, num_channels, num_maps = gradient.shape
    num_texts = upstream.shape[1]
    sums = np.empty((num_maps, dimensions + SPARE_COLUMNS), np.float32)
    factors = np.empty((num_maps, num_texts), np.float32)
    rows = np.empty((num_maps, num_texts), np.int32)
    num_terms = np.empty(num_maps, np.int64)
    for offset in range(width):
        # 1. List each filter's terms. One that adds nothing is overwritten, which spares a branch.
        for feature in range(num_maps):
            count = 0
            for text in range(num_texts):
                factor = upstream[feature, text]
                row = winners[offset, feature, text]
                factors[feature, count] = factor
                rows[feature, count] = row
                count += (factor != 0) & (row != PAD)
            num_terms[feature] = count

        # 2. Add them up, and write the sums in the kernel's layout.
        for channel in range(num_channels):
            vectors = channels[channel]
            for feature in range(num_maps):
                own_factors = factors[feature, : num_terms[feature]]
                _weighted_sum(own_factors, rows[feature], vectors, sums[feature, :dimensions])
            for dimension in range(dimensions):
                destination = gradient[offset, dimension, channel]
                for feature in range(num_maps):
                    destination[feature] = sums[feature, dimension]


@compiled
def fill_word_gradient(
    upstream: np.ndarray, winners: np.ndarray, filters: np.ndarray, gradient: np.ndarray
) -> None:
    """Write the gradient of one channel's word vectors.

    A word's gradient is a weighted sum of the filter columns that met it in a winning window.

    Args:
        upstream: The gradient of the maximum that each column adds to [S * F, B].
        winners: The word that each column met in each text's winning window [S * F, B].
        filters: The channel's unrolled filters, transposed [S * F, D].
        gradient: The array to write to [U, D].
    """
    # 1. List the terms. One that adds nothing is overwritten by the next, which spares a branch.
    term_words = np.empty(winners.size, np.int32)
    term_factors = np.empty(winners.size, np.float32)
    term_columns = np.empty(winners.size, np.int32)
    num_terms = 0
    for column in range(len(filters)):
        for text in range(winners.shape[1]):
            word = winners[column, text]
            factor = upstream[column, text]
            term_words[num_terms] = word
            term_factors[num_terms] = factor
            term_columns[num_terms] = column
            num_terms += (factor != 0) & (word != PAD)

    # 2. Group them by word, with a counting sort.
    counts = np.zeros(len(gradient), np.int64)
    for word in term_words[:num_terms]:
        counts[word] += 1
    ends = np.cumsum(counts)
    starts = ends.copy()  # each moves down to its word's first term, as the terms are placed
    factors = np.empty(num_terms, np.float32)
    columns = np.empty(num_terms, np.int32)
    for term, word in enumerate(term_words[:num_terms]):
        starts[word] -= 1
        factors[starts[word]] = term_factors[term]
        columns[starts[word]] = term_columns[term]

    # 3. Add up each word's terms.
    for word, start in enumerate(starts):
        end = ends[word]
        _weighted_sum(factors[start:end], columns[start:end], filters, gradient[word])


@compiled
def _weighted_sum(
    factors: np.ndarray, rows: np.ndarray, matrix: np.ndarray, total: np.ndarray
) -> None:
    """Set `total` to the sum of `factors[i] * matrix[rows[i]]` over all the factors.

    Adding four terms at a time spares most loads and stores of `total`.
    """
    total[:] = 0
    last = len(factors) - 1
    for term0 in range(0, len(factors), 4):
        # Past the end, the last term is repeated with a factor of zero.
        term1 = min(term0 + 1, last)
        term2 = min(term0 + 2, last)
        term3 = min(term0 + 3, last)
        row0 = matrix[rows[term0]]
        row1 = matrix[rows[term1]]
        row2 = matrix[rows[term2]]
        row3 = matrix[rows[term3]]
        factor0 = factors[term0]
        factor1 = factors[term1] * (term1 > term0)
        factor2 = factors[term2] * (term2 > term1)
        factor3 = factors[term3] * (term3 > term2)
        for i in range(len(total)):
            total[i] += (
                factor0 * row0[i] + factor1 * row1[i] + factor2 * row2[i] + factor3 * row3[i]
            )
