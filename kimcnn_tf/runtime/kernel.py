"""The convolution and the pooling, as one pass over the rows of the folded table.

B texts, K widths, F maps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir

from kimcnn_tf.compiled import compiled
from kimcnn_tf.config import PAD, Architecture

LOOK_AHEAD, CACHE_LINE = 2, 64  # tokens; bytes
NEVER = -(2**30)  # below any sum


def branches(architecture: Architecture) -> np.ndarray:
    """A row for each width, widest first: the width, its left padding and its place."""
    widths = architecture.window_widths
    rows = [(width, architecture.left_padding(width), k) for k, width in enumerate(widths)]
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
    """Fills `pooled` [B, K, F] with each filter's greatest sum over a text's windows.

    Unless it is empty, `winners` [B, K, F] gets the start of each winning window.
    """
    maps, longest = pooled.shape[2], branches[0, 0]
    size = len(branches) * maps
    # Row r % longest holds the sums so far of the windows that end at token r.
    sums = np.zeros((longest, size), pooled.dtype)
    best, last = np.empty(size, pooled.dtype), np.empty(size, np.int32)
    stage_sizes = np.zeros(longest, np.int64)
    for k in range(len(branches)):
        stage_sizes[: branches[k, 0]] += maps

    for text in range(len(bounds) - 1):
        first, length = bounds[text], bounds[text + 1] - bounds[text]
        best[:], last[:] = 0, length + longest  # the window of padding alone
        for i in range(length + longest - 1):
            if first + i + LOOK_AHEAD < len(ids):
                address = products.ctypes.data + ids[first + i + LOOK_AHEAD] * products.strides[0]
                for offset in range(0, products.strides[0], CACHE_LINE):
                    _prefetch(address + offset)  # type: ignore[call-arg]
            row, ending = products[ids[first + i] if i < length else PAD], sums[i % longest]

            for k in range(len(branches)):  # windows that the padding or the stride leaves out
                start = i - branches[k, 0] + 1 + branches[k, 1]
                if start < 0 or (stride > 1 and start % stride):
                    ending[k * maps : (k + 1) * maps] = NEVER
            if len(winners):
                for f in range(size):
                    wins = ending.dtype.type(ending[f] + row[f]) > best[f]
                    last[f] = np.int32(i) if wins else last[f]
            for f in range(size):
                best[f] = max(best[f], ending.dtype.type(ending[f] + row[f]))
                ending[f] = 0

            column = size
            for stage in range(1, longest if i < length else 0):
                later, part = sums[(i + stage) % longest], row[column : column + stage_sizes[stage]]
                for f in range(len(part)):
                    later[f] += part[f]
                column += len(part)

        for k in range(len(branches)):
            for f in range(maps):
                pooled[text, branches[k, 2], f] = best[k * maps + f]
            for f in range(maps if len(winners) else 0):
                winners[text, branches[k, 2], f] = last[k * maps + f] - branches[k, 0] + 1


@compiled
def mean_pool(ids: np.ndarray, bounds: np.ndarray, products: np.ndarray) -> np.ndarray:
    """[B, F]: the mean of each text's rows."""
    pooled = np.zeros((len(bounds) - 1, products.shape[1]), np.float32)
    for text in range(len(pooled)):
        share = np.float32(1 / max(bounds[text + 1] - bounds[text], 1))
        for word in ids[bounds[text] : bounds[text + 1]]:
            for f in range(products.shape[1]):
                pooled[text, f] += products[word, f] * share
    return pooled


@numba.extending.intrinsic
def _prefetch(_: Any, address: Any) -> tuple[Any, Callable]:
    """Asks for memory before it is needed. Rare words are not in the processor's cache."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        pointer, integer = ir.IntType(8).as_pointer(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, integer, integer, integer])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature)
        # To be read, kept in the second-level cache, as data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *map(integer, (0, 2, 1))])

    return numba.void(address), generate
