"""Precompute the product of every word's embedding with every filter, and pool from that table.

A filter's value on a window is a sum of dot products, one for each token in the window:

    value = embedding[token 0] · kernel[0] + embedding[token 1] · kernel[1] + ...

Once the weights are fixed, each term depends only on the word and on its *offset* in the window.
So all the terms can be computed once, in a table with a row for each word. A token then costs one
addition for each filter and offset, and no multiplication.

A row consists of *slots*, each with one column for each feature map. A slot belongs to one width
and one offset, and the slots are grouped into *stages*. Stage `s` has the terms for the windows
that end `s` tokens after the word, widest filter first. With the widths 2 and 3, a row is:

    stage    0  0    1  1    2
    width    3  2    3  2    3
    offset   2  1    1  0    0

In this order, `max_pool` can add a whole stage to its sums in one contiguous loop.

A large table is rounded to integers, with one scale for each filter. Where the rounding allows
it, the scale leaves *headroom*: a whole window's sum fits the table's own type, so the processor
adds twice as many columns at a time. Only the upper limit matters, because a sum below 0 never
beats the window of padding alone, and so a sum that is clipped from below changes no maximum.

A *branch* is the convolution of one width, and a *window* is the run of tokens that a filter
covers. `max_pool` serves every shape and type of table, and can record which window won, as
training and explanations need. `unrolled.py` is the faster way to predict with a large model.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kimcnn_tf.compiled import CACHE_LINE_BYTES, compiled, prefetch
from kimcnn_tf.config import PAD, Architecture
from kimcnn_tf.store.model import Model, Table
from kimcnn_tf.store.tensors import aligned_empty, aligned_zeros

BLOCK = 4096  # the words that are multiplied at a time, which bounds the temporary arrays
# Memory traffic limits the speed, and int16 halves it. A table of up to this size gains too
# little from that, and stays in float32.
SMALL_BYTES = 4_000_000
# int16 is used only if its rounding adds at most this standard deviation to every logit.
MAX_LOGIT_NOISE = 2e-4
# The same bound for the int8 table of a quantized model, which halves the traffic again.
MAX_QUANTIZED_LOGIT_NOISE = 0.05
# Checking every word of a stored table would cost as much as computing the table.
CHECKED_WORDS = 64
FLOAT_TOLERANCE = 1e-3  # of the largest product, since machines round a matrix product differently
FORMAT_WITHOUT_HEADROOM = 2  # its quantized folders store no table, yet must keep their answers

PREFETCH_TOKENS = 2  # a token's row is requested from memory this many tokens before its use
EXCLUDED = -(2**30)  # below any real sum, so that a window which starts from it never wins

# The columns of the array that `branches` returns.
WIDTH = 0
LEFT_PADDING = 1
OUTPUT_INDEX = 2  # the branch's position in the architecture's widths


class _Rounding(NamedTuple):
    """A way to round a table: its type, its scales [widths, maps], and the noise it may add."""

    dtype: type[np.signedinteger]
    scales: np.ndarray
    max_logit_noise: float


def slots(widths: Sequence[int]) -> list[tuple[int, int]]:
    """Return each slot of a row as a pair: its width's index in `widths`, and its offset."""
    widest_first = np.argsort(widths)[::-1].tolist()
    pairs = []
    for stage in range(max(widths)):
        for branch in widest_first:
            offset = widths[branch] - 1 - stage
            if offset >= 0:
                pairs.append((branch, offset))
    return pairs


def table_shape(model: Model) -> tuple[int, int]:
    """Return the shape of the model's table: [words, slots * maps]."""
    num_slots = sum(model.settings.window_widths)
    return len(model.vocabulary), num_slots * num_maps(model)


def num_maps(model: Model) -> int:
    """Return the number of features of each width.

    In a model without filters, the features are the dimensions of all the channels' embeddings.
    """
    num_features = len(model.weights.head[0].kernel)
    return num_features // len(model.settings.window_widths)


def precompute_table(model: Model) -> Table:
    """Compute the model's read-only table, in integers where that is both faster and harmless."""
    num_words = len(model.vocabulary)
    slot_branches = _slot_branches(model.settings)
    products = _compute_products(model).reshape(num_words, len(slot_branches), -1)

    rounding = _choose_rounding(model, products)
    if rounding:
        scales = rounding.scales
        divisors = np.where(scales == 0, 1, scales)
        products = _round(products, divisors[slot_branches], rounding.dtype)
    else:
        scales = np.ones((len(model.settings.window_widths), num_maps(model)), np.float32)

    table = Table(products=products.reshape(num_words, -1), scales=scales.flatten())
    table.products.flags.writeable = False
    table.scales.flags.writeable = False
    return table


def fill_table(model: Model, table: Table, words: np.ndarray | None = None) -> Table:
    """Compute the rows of a table that has only its type and its scales.

    Args:
        words: The sorted ids of the only words that will be looked up. By default, all.
    """
    dtype = table.products.dtype
    products = aligned_zeros(*table_shape(model), dtype=dtype)
    scales = table.scales.reshape(-1, num_maps(model))[_slot_branches(model.settings)].ravel()
    divisors = np.where(scales == 0, 1, scales)
    for ids, block in _product_blocks(model, words):
        products[ids] = block if dtype == np.float32 else _round(block, divisors, dtype)
    products.flags.writeable = False
    return table._replace(products=products)


def has_headroom(architecture: Architecture, products: np.ndarray) -> bool:
    """Return whether no window's sum can exceed the integer type of these products."""
    num_slots = sum(architecture.window_widths)
    highest = products.max(axis=0).reshape(num_slots, -1).astype(np.int64)
    return bool(_greatest_sums(architecture, highest).max() <= np.iinfo(products.dtype).max)


def follows_weights(table: Table, model: Model) -> bool:
    """Return whether a stored table agrees with the model's weights, on a spread of its words."""
    rows = slice(PAD + 1, None, max(len(model.vocabulary) // CHECKED_WORDS, 1))
    vectors = model.weights.vectors(rows)
    if model.weights.filters:
        computed = np.hstack(vectors) @ _filter_matrix(model)
    else:
        computed = np.stack(vectors, axis=-1).reshape(len(vectors[0]), -1)
    branch_scales = table.scales.reshape(len(model.settings.window_widths), -1)
    scales = branch_scales[_slot_branches(model.settings)].ravel()
    tolerance = FLOAT_TOLERANCE * np.abs(computed).max(initial=0)
    if table.products.dtype != np.float32:
        limits = np.iinfo(table.products.dtype)
        is_scaled = scales > 0  # a filter that never fires has no scale, and no effect
        computed = np.clip(computed, limits.min * scales, limits.max * scales) * is_scaled
        tolerance = tolerance + np.abs(scales)
    return bool((np.abs(table.products[rows] * scales - computed) <= tolerance).all())


def _slot_branches(architecture: Architecture) -> np.ndarray:
    """Return the index of each slot's width, [slots]."""
    return np.array([branch for branch, _ in slots(architecture.window_widths)])


def _compute_products(model: Model) -> np.ndarray:
    """Return the table in float32, [words, slots * maps]."""
    products = np.empty(table_shape(model), np.float32)
    for ids, block in _product_blocks(model):
        products[ids] = block
    return products


def _product_blocks(
    model: Model, words: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the ids of a block of the sorted `words`, and their float32 rows."""
    frozen, *others = model.weights.channels
    words = np.arange(len(frozen)) if words is None else words
    filters = untrained_filters = None
    if model.weights.filters:
        filters = _filter_matrix(model)
        # A word that training never saw has one vector in all channels, which halves its work.
        untrained_filters = sum(np.split(filters, 1 + len(others)))
    trained, untrained = np.split(words, [np.searchsorted(words, len(model.weights.channels[-1]))])
    for part, channels, matrix in [
        (trained, [frozen, *others], filters),
        (
            untrained,
            [frozen] * (1 if model.weights.filters else 1 + len(others)),
            untrained_filters,
        ),
    ]:
        for start in range(0, len(part), BLOCK):
            ids = part[start : start + BLOCK]
            vectors = [channel[ids] for channel in channels]
            if matrix is None:  # the embeddings themselves are pooled
                block = np.stack(vectors, axis=-1).reshape(len(ids), -1)
            else:
                block = np.hstack(vectors) @ matrix
            block[ids == PAD] = 0
            yield ids, block


def _filter_matrix(model: Model) -> np.ndarray:
    """Return all the filters as one matrix, [channels * dimensions, slots * maps]."""
    slot_kernels = [
        model.weights.filters[branch].kernel[offset]
        for branch, offset in slots(model.settings.window_widths)
    ]
    kernels = np.concatenate(slot_kernels, axis=-1)  # [dimensions, channels, slots * maps]
    return kernels.transpose(1, 0, 2).reshape(-1, kernels.shape[-1])


def _choose_rounding(model: Model, products: np.ndarray) -> _Rounding | None:
    """Return the fastest harmless rounding of products [words, slots, maps], if there is one."""
    if products.nbytes <= SMALL_BYTES:
        return None
    highest = products.max(axis=0)  # [slots, maps]

    candidates = []
    if model.weights.filters and model.quantized_format != FORMAT_WITHOUT_HEADROOM:
        if model.quantized_format:
            scales = _scales_with_headroom(model.settings, highest, np.int8)
            candidates.append(
                _Rounding(dtype=np.int8, scales=scales, max_logit_noise=MAX_QUANTIZED_LOGIT_NOISE)
            )
        scales = _scales_with_headroom(model.settings, highest, np.int16)
        candidates.append(_Rounding(dtype=np.int16, scales=scales, max_logit_noise=MAX_LOGIT_NOISE))
    peaks = np.maximum(highest, -products.min(axis=0))  # `np.abs` would copy the whole table
    scales = _scales_without_headroom(model.settings, peaks)
    candidates.append(_Rounding(dtype=np.int16, scales=scales, max_logit_noise=MAX_LOGIT_NOISE))

    for rounding in candidates:
        if _logit_noise(model, rounding.scales) <= rounding.max_logit_noise:
            return rounding
    return None


def _greatest_sums(architecture: Architecture, highest: np.ndarray) -> np.ndarray:
    """Return each filter's greatest possible sum, from each column's highest [slots, maps]."""
    slot_branches = _slot_branches(architecture)
    return np.array(
        [highest[slot_branches == branch].sum(axis=0) for branch in np.unique(slot_branches)]
    )


def _scales_with_headroom(
    architecture: Architecture, highest: np.ndarray, dtype: type[np.signedinteger]
) -> np.ndarray:
    """Return the scales [widths, maps] at which each filter's greatest sum just fits `dtype`."""
    # Rounding may raise each of a window's terms by a half.
    widths = np.array(architecture.window_widths, np.float32)
    limits = np.iinfo(dtype).max - widths / 2
    return _greatest_sums(architecture, highest) / limits[:, None]


def _scales_without_headroom(architecture: Architecture, peaks: np.ndarray) -> np.ndarray:
    """Return the scales [widths, maps] at which products up to `peaks` [slots, maps] fit int16."""
    slot_branches = _slot_branches(architecture)
    filter_peaks = [
        peaks[slot_branches == branch].max(axis=0) for branch in np.unique(slot_branches)
    ]
    return np.array(filter_peaks) / np.iinfo(np.int16).max


def _round(products: np.ndarray, scales: np.ndarray, dtype: Any) -> np.ndarray:
    """Return `products / scales` as the nearest integers of `dtype`. This overwrites `products`."""
    limits = np.iinfo(dtype)
    products /= scales
    np.rint(products, out=products)
    rounded = aligned_empty(*products.shape, dtype=dtype)
    return np.clip(products, limits.min, limits.max, out=rounded, casting="unsafe")


def _logit_noise(model: Model, scales: np.ndarray) -> float:
    """Estimate the greatest standard deviation that rounding at these scales adds to a logit."""
    # Rounding moves a product by up to half its scale, which has a variance of scale² / 12.
    # A window adds up as many products as it is wide.
    widths = np.array(model.settings.window_widths)
    variances = (scales**2 / 12 * widths[:, None]).ravel()
    for layer in model.weights.head:
        variances = variances @ layer.kernel**2
    return float(np.sqrt(variances.max()))


def branches(architecture: Architecture) -> np.ndarray:
    """Return [widths, 3]: each branch's WIDTH, LEFT_PADDING and OUTPUT_INDEX, widest first."""
    rows = [
        (width, architecture.left_padding(width), output_index)
        for output_index, width in enumerate(architecture.window_widths)
    ]
    return np.array(sorted(rows, reverse=True))


@compiled
def max_pool(
    ids: np.ndarray,
    bounds: np.ndarray,
    products: np.ndarray,
    branches: np.ndarray,
    stride: int,
    pooled: np.ndarray,
    winners: np.ndarray,
) -> None:
    """Find each filter's greatest sum of products over the windows of each text.

    Each token is read once. It completes the windows that end at it, and adds its share to the
    windows that end at the next few tokens. This loop runs for every token, so its steps stay
    in one function.

    Args:
        ids: The word ids of all the texts, end to end.
        bounds: [texts + 1]. Text `i` has the ids from `bounds[i]` up to `bounds[i + 1]`.
        products: The precomputed table, [words, sum(widths) * maps].
        branches: The result of `branches`.
        stride: The step from one window to the next.
        pooled: Receives the greatest sums, [texts, widths, maps].
        winners: Receives the position at which each greatest window starts, [texts, widths, maps].
            It is negative in the left padding. Pass an empty array to skip this work.
    """
    num_maps = pooled.shape[2]
    num_features = len(branches) * num_maps
    max_width = branches[0, WIDTH]
    row_bytes = products.strides[0]
    wants_winners = len(winners) > 0

    # A ring buffer: row `p % max_width` holds the sums so far of the windows that end at `p`.
    partial_sums = np.zeros((max_width, num_features), pooled.dtype)
    best_sums = np.empty(num_features, pooled.dtype)
    best_ends = np.empty(num_features, np.int32)
    stage_sizes = np.zeros(max_width, np.int64)
    for branch in range(len(branches)):
        stage_sizes[: branches[branch, WIDTH]] += num_maps

    for text in range(len(bounds) - 1):
        first_token = bounds[text]
        num_tokens = bounds[text + 1] - first_token
        # Every text has a window of padding alone, past its end, whose sum is 0.
        best_sums[:] = 0
        best_ends[:] = num_tokens + max_width

        for position in range(num_tokens + max_width - 1):
            # 1. Fetch this token's row, and request a later token's from memory.
            upcoming = first_token + position + PREFETCH_TOKENS
            if upcoming < len(ids):
                address = products.ctypes.data + ids[upcoming] * row_bytes
                for offset in range(0, row_bytes, CACHE_LINE_BYTES):
                    prefetch(address + offset)  # type: ignore[call-arg]
            is_token = position < num_tokens
            row = products[ids[first_token + position] if is_token else PAD]
            ending_here = partial_sums[position % max_width]

            # 2. Exclude the windows that start before the padding, or that the stride skips.
            for branch in range(len(branches)):
                start = position - branches[branch, WIDTH] + 1 + branches[branch, LEFT_PADDING]
                if start < 0 or (stride > 1 and start % stride):
                    ending_here[branch * num_maps : (branch + 1) * num_maps] = EXCLUDED

            # 3. Complete the windows that end here with stage 0 of the row, and keep the best.
            # The casts stop Numba from widening the sums to 64 bits.
            if wants_winners:
                for i in range(num_features):
                    wins = ending_here.dtype.type(ending_here[i] + row[i]) > best_sums[i]
                    best_ends[i] = np.int32(position) if wins else best_ends[i]
            for i in range(num_features):
                window_sum = ending_here.dtype.type(ending_here[i] + row[i])
                best_sums[i] = max(best_sums[i], window_sum)
                ending_here[i] = 0

            # 4. Add each later stage to the windows that end that many tokens from here.
            if is_token:
                column = num_features
                for stage in range(1, max_width):
                    ending_later = partial_sums[(position + stage) % max_width]
                    stage_products = row[column : column + stage_sizes[stage]]
                    for i in range(len(stage_products)):
                        ending_later[i] += stage_products[i]
                    column += len(stage_products)

        # Write the text's results, with the branches in the architecture's order.
        for branch in range(len(branches)):
            output = branches[branch, OUTPUT_INDEX]
            for i in range(num_maps):
                pooled[text, output, i] = best_sums[branch * num_maps + i]
            if wants_winners:
                width = branches[branch, WIDTH]
                for i in range(num_maps):
                    winners[text, output, i] = best_ends[branch * num_maps + i] - width + 1


@compiled
def mean_pool(ids: np.ndarray, bounds: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Return the mean of each text's rows, [texts, features]. `max_pool` has the same inputs."""
    pooled = np.zeros((len(bounds) - 1, products.shape[1]), np.float32)
    for text in range(len(pooled)):
        num_tokens = bounds[text + 1] - bounds[text]
        weight = np.float32(1 / max(num_tokens, 1))
        for word in ids[bounds[text] : bounds[text + 1]]:
            for i in range(products.shape[1]):
                pooled[text, i] += products[word, i] * weight
    return pooled
