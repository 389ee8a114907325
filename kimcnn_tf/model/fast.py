"""The fast path: the graph's sentence vectors and their gradients, with less work.

It gives what the stock layers give, and saves work in three ways:

1. Each distinct word of a batch is multiplied by all the filters once, in one matrix product.
2. The runtime's `max_pool` adds those products up over each text's windows, and skips the padding.
3. Only the window that wins a maximum has a gradient, so the backward pass visits no other.

Shapes: B texts, T tokens in a padded text, N tokens in the batch, U distinct words, D embedding
dimensions, C channels, K filter widths, F feature maps for each width, S slots. A slot is one
position within the filters of one width, so S is the sum of the widths.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import PAD, Architecture
from kimcnn_tf.export.tensorflow_arrays import word_filter_products
from kimcnn_tf.runtime.table import branches, max_pool, slots
from kimcnn_tf.store.tensors import aligned_empty

# Unused columns after each row of a matrix that is then read by column. Without them, rows of 512
# numbers would all compete for the same few places in the processor's cache.
SPARE_COLUMNS = 16


def sentence_vectors(
    ids: tf.Tensor,
    look_up: Callable[[tf.Tensor], list[tf.Tensor]],
    convolutions: Sequence[keras.layers.Conv2D],
    architecture: Architecture,
    embedding_dropout: Callable[[tf.Tensor], tf.Tensor] | None = None,
) -> tf.Tensor:
    """Embed, convolve and max-pool a batch, with the weights of the given layers.

    Args:
        ids: Word ids [B, T], padded on the right.
        look_up: Returns each channel's vectors for some word ids.
        embedding_dropout: Applied to the tokens' vectors in each channel, if given.

    Returns:
        The pooled features [B, K * F], after the bias and the activation.
    """
    tokens, text_bounds = _remove_padding(ids)
    # The padding comes first, so that it is row 0 of the batch's vectors too.
    word_ids = tf.concat([tf.constant([PAD], tf.int64), tokens], 0)
    if embedding_dropout is None:
        word_ids, rows = tf.unique(word_ids, tf.int64)
    else:
        # Each occurrence of a word has its own mask, so it needs its own row. Padding keeps row 0.
        rows = tf.range(tf.size(word_ids, tf.int64)) * tf.sign(word_ids)
    token_rows = rows[1:]  # [N], without the padding that was put first

    channels = look_up(word_ids)
    if embedding_dropout is not None:
        channels = [embedding_dropout(channel) for channel in channels]

    kernels = [tf.convert_to_tensor(conv.kernel) for conv in convolutions]
    inputs = (channels, kernels, token_rows, text_bounds)
    pooling = _pooling_function(architecture)
    if tf.executing_eagerly():
        maxima = pooling.python_function(*inputs)
    else:
        # TensorFlow never frees a graph that holds a custom gradient. So that gets a graph of its
        # own, which holds no weights and is shared by all models of one shape.
        maxima = pooling.get_concrete_function(*inputs)(*inputs)

    features = [
        conv.activation(width_maxima + conv.bias)
        for conv, width_maxima in zip(convolutions, tf.unstack(maxima, axis=1), strict=True)
    ]
    return tf.concat(features, 1)


def _remove_padding(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Drop the padding at the end of each text. A 0 before a word stays, as a zero vector.

    Returns:
        All the tokens end to end [N], and the bounds [B + 1]: text `i` has the tokens from
        `bounds[i]` up to `bounds[i + 1]`.
    """
    # One more column gives the maximum below a value even if T is 0.
    ids = tf.pad(tf.cast(ids, tf.int64), [[0, 0], [0, 1]])
    positions = tf.range(1, tf.shape(ids, tf.int64)[1] + 1)
    is_word = tf.cast(tf.not_equal(ids, PAD), tf.int64)
    lengths = tf.reduce_max(is_word * positions, axis=1)
    tokens = tf.gather_nd(ids, tf.where(positions <= lengths[:, None]))
    text_bounds = tf.pad(tf.cumsum(lengths), [[1, 0]])
    return tokens, text_bounds


@functools.cache
def _pooling_function(architecture: Architecture) -> tf.types.experimental.PolymorphicFunction:
    """Return the differentiable function that convolves and pools, before bias and activation.

    It takes each channel's vectors [U, D], each width's kernel [width, D, C, F], each token's row
    in those vectors [N], and the texts' bounds [B + 1]. It returns the maxima [B, K, F].
    """
    pooling = _CompiledPooling(architecture)
    maxima_shape = [None, len(architecture.widths), architecture.maps]

    def convolve_and_pool(
        channels: list, kernels: list, token_rows: tf.Tensor, text_bounds: tf.Tensor
    ) -> tf.Tensor:
        @tf.custom_gradient
        def forward(channels: list, kernels: list) -> tuple[tf.Tensor, Callable]:
            filters = _unroll_filters(pooling, kernels)
            products = word_filter_products(channels, filters)
            maxima, winners = _call_numpy(
                pooling.forward, [products, token_rows, text_bounds], [tf.float32, tf.int32]
            )

            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                return _gradients(pooling, upstream, winners, channels, kernels, filters)

            return tf.ensure_shape(maxima, maxima_shape), backward

        return forward(channels, kernels)

    return tf.function(convolve_and_pool, autograph=False)


def _unroll_filters(pooling: _CompiledPooling, kernels: list[tf.Tensor]) -> list[tf.Tensor]:
    """Rearrange the Conv2D kernels [width, D, C, F] into one matrix [D, S * F] for each channel."""
    _, dimensions, num_channels, _ = kernels[0].shape
    filters = []
    for channel in range(num_channels):
        matrix = _call_numpy(pooling.unroll_filters, [channel, *kernels], tf.float32)
        filters.append(tf.ensure_shape(matrix, [dimensions, None]))
    return filters


def _gradients(
    pooling: _CompiledPooling,
    upstream: tf.Tensor,
    winners: tf.Tensor,
    channels: list[tf.Tensor],
    kernels: list[tf.Tensor],
    filters: list[tf.Tensor],
) -> list[tf.Tensor]:
    """Return the gradient of each channel and then of each kernel, given that of the maxima.

    Each is an operation of its own. So they run side by side, and TensorFlow prunes the frozen
    channel's, which nothing reads.
    """
    upstream = tf.transpose(upstream, [1, 2, 0])  # [B, K, F] to [K, F, B]
    gradients = []
    for channel, channel_filters in zip(channels, filters, strict=True):
        inputs = [upstream, winners, channel_filters, tf.shape(channel)]
        gradient = _call_numpy(pooling.word_gradient, inputs, tf.float32)
        gradients.append(tf.ensure_shape(gradient, channel.shape))
    for width_index, kernel in enumerate(kernels):
        inputs = [width_index, upstream, winners, *channels]
        gradient = _call_numpy(pooling.kernel_gradient, inputs, tf.float32)
        gradients.append(tf.ensure_shape(gradient, kernel.shape))
    return gradients


_call_numpy = functools.partial(tf.numpy_function, stateful=False)


class _CompiledPooling:
    """Runs the Numba loops for one architecture, on NumPy arrays.

    In every method, `upstream` [K, F, B] is the gradient of the maxima, and `winners` [S, F, B] is
    the word in each slot of each winning window.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.widths = architecture.widths
        self.num_maps = architecture.maps
        self.stride = architecture.stride
        self.branches = branches(architecture)
        self.slots = np.array(slots(self.widths))  # [S, 2]: the width's index, and the offset
        self.width_index_of_slot = self.slots[:, 0]

    def unroll_filters(self, channel: int, *kernels: np.ndarray) -> np.ndarray:
        """Return one channel's matrix of the exports' `unroll_filters`, several times as fast."""
        dimensions = kernels[0].shape[1]
        filters = aligned_empty(dimensions, len(self.slots), self.num_maps)
        for slot, (width_index, offset) in enumerate(self.slots):
            filters[:, slot] = kernels[width_index][offset, :, channel]
        return filters.reshape(dimensions, -1)

    def forward(
        self, products: np.ndarray, token_rows: np.ndarray, text_bounds: np.ndarray
    ) -> list[np.ndarray]:
        """Return the maxima [B, K, F] and `winners`, from the words' products [U, S * F]."""
        num_texts = len(text_bounds) - 1
        maxima = aligned_empty(num_texts, len(self.widths), self.num_maps)
        window_starts = np.empty(maxima.shape, np.int32)
        token_rows = token_rows.astype(np.int32)
        products[PAD] = 0
        max_pool(
            token_rows, text_bounds, products, self.branches, self.stride, maxima, window_starts
        )
        winners = find_winning_words(token_rows, text_bounds, window_starts, self.slots)
        return [maxima, winners]

    def kernel_gradient(
        self, width_index: int, upstream: np.ndarray, winners: np.ndarray, *channels: np.ndarray
    ) -> np.ndarray:
        """Return the gradient [width, D, C, F] of one width's kernel."""
        dimensions = channels[0].shape[1]
        width = self.widths[width_index]
        gradient = aligned_empty(width, dimensions, len(channels), self.num_maps)
        # The slots run from a filter's last offset to its first, so reverse them.
        own_slots = np.flatnonzero(self.width_index_of_slot == width_index)[::-1]
        own_winners = winners[own_slots]
        fill_kernel_gradient(upstream[width_index], own_winners, channels, gradient)
        return gradient

    def word_gradient(
        self, upstream: np.ndarray, winners: np.ndarray, filters: np.ndarray, shape: np.ndarray
    ) -> np.ndarray:
        """Return the gradient of one channel's vectors, whose `shape` is [U, D]."""
        _, num_columns = filters.shape
        _, _, num_texts = winners.shape
        upstream_by_column = upstream[self.width_index_of_slot].reshape(num_columns, num_texts)
        winners_by_column = winners.reshape(num_columns, num_texts)
        gradient = aligned_empty(*shape)
        filter_columns = np.ascontiguousarray(filters.T)
        fill_word_gradient(upstream_by_column, winners_by_column, filter_columns, gradient)
        return gradient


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
