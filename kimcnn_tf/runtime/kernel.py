"""The convolution and the pooling, as one pass over the rows of the precomputed table.

A *branch* is the convolution of one width. A *window* is the run of tokens that a filter covers.
`table.py` explains the *stages* into which a row of the table is divided.

`max_pool` serves every shape and type of table, and can record which window won, as training and
explanations need. `unrolled.py` is the faster way to predict with a large model.
"""

from __future__ import annotations

import numpy as np

from kimcnn_tf.compiled import CACHE_LINE_BYTES, compiled, prefetch
from kimcnn_tf.config import PAD, Architecture

PREFETCH_TOKENS = 2  # a token's row is requested from memory this many tokens before its use
EXCLUDED = -(2**30)  # below any real sum, so that a window which starts from it never wins

# The columns of the array that `branches` returns.
WIDTH = 0
LEFT_PADDING = 1
OUTPUT_INDEX = 2  # the branch's position in the architecture's widths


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
