"""The convolution and the pooling for an integer table, compiled for one shape of model.

It finds the same sums as `table.max_pool`, several times as fast. With the widths and the number
of maps known at compile time, no loop over columns and no running sum is left. Each window's sum
is added up in vector registers, from the rows of its tokens, which are still in the cache:

    for each width, and each vector of maps:
        for each of the next few positions:
            window = rows[position][stage 0] + rows[position - 1][stage 1] + ...
            best = max(best, window)

Numba has no vector type, so that step is written with LLVM's instruction builder.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from kimcnn_tf.compiled import CACHE_LINE_BYTES, compiled, emit_prefetch, read_only, specialize
from kimcnn_tf.config import PAD, Architecture
from kimcnn_tf.runtime.table import has_headroom, slots
from kimcnn_tf.text.vocabulary import NO_IDS

STEP = 2  # the positions that are pooled at a time, for one load and store of the maxima
# A token's row is requested from memory this many tokens before its use.
UNROLLED_PREFETCH_TOKENS = 16
LANES = 32  # the columns in a vector, which LLVM divides among the processor's registers
# A longer row would compile slowly, and its code would outgrow the instruction cache.
MAX_UNROLLED_COLUMNS = 4096
MAX_WIDTH = 16  # the rows of a wider window would not stay in the first-level cache


def can_unroll(architecture: Architecture, products: np.ndarray) -> bool:
    """Return whether `UnrolledPooling` serves this architecture and this table."""
    return (
        architecture.encoder == "conv"
        and architecture.padding == "full"
        and architecture.stride == 1
        and max(architecture.widths) <= MAX_WIDTH
        and products.dtype in (np.int8, np.int16)
        and products.shape[1] <= MAX_UNROLLED_COLUMNS
    )


class UnrolledPooling:
    """Finds each filter's greatest sum of products over the windows of each text.

    Args:
        architecture: The shape of the network, for which `can_unroll` holds.
        products: Its precomputed table.

    Attributes:
        sum_dtype: The type in which the sums are added up.
    """

    def __init__(self, architecture: Architecture, products: np.ndarray) -> None:
        self._products = read_only(products, products.dtype.type)
        self._num_features = len(architecture.widths) * architecture.maps
        has_room = has_headroom(architecture, products)
        self.sum_dtype = products.dtype if has_room else np.dtype(np.int32)
        loop = _loop_for(architecture.widths, architecture.maps, self.sum_dtype)
        self._pool = specialize(loop, *NO_IDS, self._products, np.empty((0, 0), np.float32))

    def pool(self, ids: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Return the greatest sums [texts, features] in float32, for the two arrays of an `Ids`."""
        pooled = np.empty((len(bounds) - 1, self._num_features), np.float32)
        self._pool(ids, bounds, self._products, pooled)
        return pooled


@functools.cache
def _loop_for(widths: tuple[int, ...], num_maps: int, sum_dtype: np.dtype) -> Callable:
    """Return the pooling loop for one shape. Numba takes a closure's variables as constants."""
    max_width = max(widths)

    def pool(ids: np.ndarray, bounds: np.ndarray, products: np.ndarray, pooled: np.ndarray) -> None:
        padded_ids, padded_bounds = _pad(ids, bounds, max_width)
        maxima: np.ndarray = np.empty(pooled.shape[1], sum_dtype)
        for text in range(len(pooled)):
            maxima[:] = 0  # every text has a window of padding alone, past its end
            for position in range(padded_bounds[text], padded_bounds[text + 1], STEP):
                _pool_step(padded_ids, position, products, maxima, widths, num_maps)  # type: ignore[call-arg]
            for i in range(len(maxima)):
                pooled[text, i] = maxima[i]

    # The name identifies the machine code, both in the cache and in the process.
    pool.__qualname__ = "_".join(map(str, ("pool", *widths, num_maps, sum_dtype)))
    return pool


@compiled
def _pad(ids: np.ndarray, bounds: np.ndarray, max_width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids with padding around each text, so that no window needs a check.

    Returns:
        The padded ids, and bounds [texts + 1] between which each text's windows end. Each text
        has a whole number of steps.
    """
    num_texts = len(bounds) - 1
    padded_bounds = np.empty(num_texts + 1, np.int64)
    padded_bounds[0] = max_width - 1
    for text in range(num_texts):
        num_windows = bounds[text + 1] - bounds[text] + max_width - 1
        num_steps = (num_windows + STEP - 1) // STEP
        padded_bounds[text + 1] = padded_bounds[text] + num_steps * STEP

    padded_ids = np.full(padded_bounds[num_texts] + UNROLLED_PREFETCH_TOKENS, PAD, np.int32)
    for text in range(num_texts):
        source = ids[bounds[text] : bounds[text + 1]]
        target = padded_ids[padded_bounds[text] :]
        for i in range(len(source)):
            target[i] = source[i]
    return padded_ids, padded_bounds


@numba.extending.intrinsic(prefer_literal=True)
def _pool_step(
    _typing: Any, ids: Any, position: Any, products: Any, maxima: Any, widths: Any, maps: Any
) -> tuple[Any, Callable]:
    """Raise `maxima` to the sums of the windows that end at STEP positions from `position`.

    Numba calls this while it compiles, with the arguments' types. Those of `widths` and `maps`
    hold their values.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ids_value, position_value, products_value, maxima_value, _, _ = arguments

        def first_item(array_type: Any, array: Any) -> ir.Value:
            return context.make_array(array_type)(context, builder, array).data

        step = _StepBuilder(
            builder,
            widths=[width.literal_value for width in widths],
            num_maps=maps.literal_value,
            product_type=ir.IntType(products.dtype.bitwidth),
            sum_type=ir.IntType(maxima.dtype.bitwidth),
        )
        step.emit(
            ids=builder.gep(first_item(ids, ids_value), [position_value]),
            products=first_item(products, products_value),
            maxima=first_item(maxima, maxima_value),
        )

    return numba.void(ids, position, products, maxima, widths, maps), generate_code


class _StepBuilder:
    """Emits the instructions of `_pool_step`. Its loops run at compile time, and leave no trace."""

    def __init__(
        self,
        builder: ir.IRBuilder,
        widths: list[int],
        num_maps: int,
        product_type: ir.IntType,
        sum_type: ir.IntType,
    ) -> None:
        self.builder = builder
        self.widths = widths
        self.num_maps = num_maps
        self.product_type = product_type
        self.sum_type = sum_type
        self.num_columns = sum(widths) * num_maps
        self.slot_columns = {slot: i * num_maps for i, slot in enumerate(slots(widths))}

    def emit(self, ids: ir.Value, products: ir.Value, maxima: ir.Value) -> None:
        """Emit one step, given pointers to its first token's id and to the two arrays."""
        rows = {
            position: self._row(ids, position, products)
            for position in range(1 - max(self.widths), STEP)
        }

        # A burst of prefetches would stall the processor, so each vector is followed by its share.
        upcoming = self._upcoming_cache_lines(ids, products)
        num_lines = len(upcoming)
        first_maps = range(0, self.num_maps, LANES)
        lines_per_slot = -(-num_lines // (sum(self.widths) * len(first_maps)))
        lines = iter(upcoming)
        for branch, width in enumerate(self.widths):
            for first_map in first_maps:
                self._pool_vector(rows, maxima, branch, first_map)
                for line in itertools.islice(lines, lines_per_slot * width):
                    emit_prefetch(self.builder, line)

    def _pool_vector(
        self, rows: dict[int, ir.Value], maxima: ir.Value, branch: int, first_map: int
    ) -> None:
        """Update the maxima of up to LANES filters of one width."""
        builder = self.builder
        width = self.widths[branch]
        num_lanes = min(LANES, self.num_maps - first_map)
        products_type = ir.VectorType(self.product_type, num_lanes)
        sums_type = ir.VectorType(self.sum_type, num_lanes)

        target = self._vector_at(maxima, branch * self.num_maps + first_map, sums_type)
        best = builder.load(target, align=1)
        for end in range(STEP):
            terms = []
            for offset in range(width):
                row = rows[end - width + 1 + offset]
                column = self.slot_columns[branch, offset] + first_map
                term = builder.load(self._vector_at(row, column, products_type), align=1)
                terms.append(builder.sext(term, sums_type))  # no change if the types are equal
            window = functools.reduce(self._add, terms)
            best = builder.select(builder.icmp_signed(">", window, best), window, best)
        builder.store(best, target, align=1)

    def _add(self, left: ir.Value, right: ir.Value) -> ir.Value:
        """Add two vectors. In the table's own type, a sum is clipped instead of wrapping."""
        if self.sum_type != self.product_type:
            return self.builder.add(left, right)
        vector_type = left.type
        name = f"llvm.sadd.sat.v{vector_type.count}{vector_type.element}"
        function_type = ir.FunctionType(vector_type, [vector_type, vector_type])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, [left, right])

    def _upcoming_cache_lines(self, ids: ir.Value, products: ir.Value) -> list[ir.Value]:
        """Return a pointer into each cache line of the rows that a later step will read."""
        columns_per_line = CACHE_LINE_BYTES * 8 // self.product_type.width
        columns = list(range(0, self.num_columns, columns_per_line))
        if self.num_columns % columns_per_line:  # a row may then end in one more line
            columns.append(self.num_columns - 1)
        lines = []
        for position in range(UNROLLED_PREFETCH_TOKENS, UNROLLED_PREFETCH_TOKENS + STEP):
            row = self._row(ids, position, products)
            lines += [self.builder.gep(row, [_index(column)]) for column in columns]
        return lines

    def _row(self, ids: ir.Value, position: int, products: ir.Value) -> ir.Value:
        """Return a pointer to the table's row for the token `ids[position]`."""
        word = self.builder.load(self.builder.gep(ids, [_index(position)]))
        start = self.builder.mul(self.builder.sext(word, ir.IntType(64)), _index(self.num_columns))
        return self.builder.gep(products, [start])

    def _vector_at(self, row: ir.Value, column: int, vector_type: ir.VectorType) -> ir.Value:
        pointer = self.builder.gep(row, [_index(column)])
        return self.builder.bitcast(pointer, vector_type.as_pointer())


def _index(value: int) -> ir.Constant:
    return ir.IntType(64)(value)
