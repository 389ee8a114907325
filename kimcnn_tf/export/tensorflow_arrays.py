"""The back end of `arrays.Tensor` that runs stock TensorFlow operations, eagerly or in a graph."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from kimcnn_tf.export.arrays import Backend, KeyLookup, Pooling, Reduction, Tensor, as_array

_OPERATORS: dict[str, Callable[..., tf.Tensor]] = {
    "Add": tf.add,
    "And": tf.logical_and,
    "CumSum": tf.cumsum,
    "Div": tf.divide,
    "Equal": tf.equal,
    "Gather": tf.gather,
    "Greater": tf.greater,
    "GreaterOrEqual": tf.greater_equal,
    "Less": tf.less,
    "LessOrEqual": tf.less_equal,
    "Log": tf.math.log,
    "MatMul": tf.matmul,
    "Max": tf.maximum,
    "Min": tf.minimum,
    "Mod": tf.math.floormod,
    "Mul": tf.multiply,
    "Not": tf.logical_not,
    "Or": tf.logical_or,
    "Range": tf.range,
    "Reshape": tf.reshape,
    "Sqrt": tf.sqrt,
    "Sub": tf.subtract,
    "Sum": lambda *terms: tf.add_n(terms),
    "Unsqueeze": tf.expand_dims,
    "Where": tf.where,
}
# `tf.tensor_scatter_nd_add` and its kind are several times as slow as these.
_SEGMENT_REDUCTIONS = {
    "add": tf.math.unsorted_segment_sum,
    "min": tf.math.unsorted_segment_min,
    "max": tf.math.unsorted_segment_max,
}
_POOLS = {
    "add": tf.math.segment_sum,
    "max": lambda values, rows: tf.maximum(tf.math.segment_max(values, rows), 0.0),
}


class TensorFlowBackend(Backend):
    """Applies each operation at once, in whichever graph is current.

    Attributes:
        tables: The hash tables that were looked up, which an export must initialize.
    """

    def __init__(self) -> None:
        self.tables: dict[KeyLookup, tf.lookup.StaticHashTable] = {}

    def wrap(self, value: tf.Tensor) -> Tensor:
        """Return one of TensorFlow's own tensors as a `Tensor`. An int32 becomes an int64."""
        if value.dtype == tf.int32:
            value = tf.cast(value, tf.int64)
        return Tensor(self, value)

    def constant(self, value: Any) -> Tensor:
        return Tensor(self, tf.constant(as_array(value)))

    def apply(self, name: str, *operands: Any) -> Tensor:
        values = [self.tensor(operand).value for operand in operands]
        return Tensor(self, _OPERATORS[name](*values))

    def floor_divide(self, x: Tensor, divisor: int) -> Tensor:
        if divisor.bit_count() == 1:  # a shift is several times as fast as a division
            return Tensor(self, tf.bitwise.right_shift(x.value, divisor.bit_length() - 1))
        return Tensor(self, x.value // divisor)

    def slice(self, x: Tensor, start: int, stop: int | None) -> Tensor:
        return Tensor(self, x.value[start:stop])

    def cast(self, x: Tensor, dtype: type) -> Tensor:
        return Tensor(self, tf.cast(x.value, dtype))

    def count(self, x: Tensor) -> Tensor:
        if x.value.shape.rank == 1:  # one operation instead of two
            return Tensor(self, tf.size(x.value, tf.int64))
        return Tensor(self, tf.shape(x.value, tf.int64)[0])

    def max(self, x: Tensor, axis: int) -> Tensor:
        return Tensor(self, tf.reduce_max(x.value, axis))

    def nonzero(self, x: Tensor) -> Tensor:
        return Tensor(self, tf.reshape(tf.where(x.value), [-1]))

    def unique(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values, inverse = tf.unique(x.value, tf.int64)
        return Tensor(self, values), Tensor(self, inverse)

    def look_up(self, keys: Tensor, table: KeyLookup) -> Tensor:
        if table not in self.tables:
            with tf.init_scope():  # outside any function or loop, so that all of them share it
                entries = tf.lookup.KeyValueTensorInitializer(table.keys, table.ids)
                self.tables[table] = tf.lookup.StaticHashTable(entries, table.default)
        return self.wrap(self.tables[table].lookup(keys.value))

    def concat(self, parts: Sequence[Any], axis: int) -> Tensor:
        return Tensor(self, tf.concat([self.tensor(part).value for part in parts], axis))

    def full(self, count: Tensor, value: int | float) -> Tensor:
        return Tensor(self, tf.fill([count.value], as_array(value)))

    def scatter(
        self, initial: Tensor, rows: Tensor, values: Tensor, reduction: Reduction
    ) -> Tensor:
        reduced = _SEGMENT_REDUCTIONS[reduction](values.value, rows.value, initial.count().value)
        return self.apply(reduction.capitalize(), initial, Tensor(self, reduced))

    def pool(self, values: Tensor, rows: Tensor, num_rows: Tensor, reduction: Pooling) -> Tensor:
        pooled = Tensor(self, _POOLS[reduction](values.value, rows.value))
        num_missing = num_rows - pooled.count()  # it ends at the last row that has values
        return Tensor(self, tf.pad(pooled.value, [[0, num_missing.value], [0, 0]]))
