"""Tensors whose expressions read like NumPy's, and become TensorFlow's or ONNX's operations.

Every integer is an int64, whose sums and products wrap as the words' keys need. An operand may be
a tensor, a number or a NumPy array, and is broadcast. Rows of different lengths lie end to end in
one vector, without padding. Any tensor may be empty.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Reduction = Literal["add", "min", "max"]
Pooling = Literal["add", "max"]


@dataclass(frozen=True, eq=False)
class KeyLookup:
    """Maps keys to ids. A graph holds each instance once, however often it is looked up.

    Attributes:
        keys: Distinct int64 keys. TensorFlow also takes strings.
        ids: The int32 id of each key.
        default: The id of any other key.
    """

    keys: np.ndarray | list[str] | list[bytes]
    ids: np.ndarray
    default: int


def _operator(name: str) -> Callable[..., Tensor]:
    """Return a method that applies an operator to a tensor and the method's arguments."""
    return lambda self, *others: self.backend.apply(name, self, *others)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value that a back end computes.

    Attributes:
        backend: Carries out each operation on the tensor.
        value: The back end's own form of it: a `tf.Tensor`, or the name of an ONNX value.
    """

    backend: Backend
    value: Any

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")  # of floats only
    __mod__ = _operator("Mod")
    __matmul__ = _operator("MatMul")
    __lt__ = _operator("Less")
    __le__ = _operator("LessOrEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    __and__ = _operator("And")
    __or__ = _operator("Or")
    __invert__ = _operator("Not")
    equals = _operator("Equal")
    where = _operator("Where")  # `condition.where(if_true, if_false)`
    at_most = _operator("Min")
    at_least = _operator("Max")
    log = _operator("Log")
    sqrt = _operator("Sqrt")
    reshape = _operator("Reshape")  # to a list of positive numbers, with one -1 at most

    def __floordiv__(self, divisor: int) -> Tensor:
        return self.backend.floor_divide(self, divisor)

    def __getitem__(self, rows: Any) -> Tensor:
        """Return the rows at non-negative indices of any rank, or in a slice without a step."""
        if isinstance(rows, slice):
            return self.backend.slice(self, rows.start or 0, rows.stop)
        return self.backend.apply("Gather", self, rows)

    def to_int(self) -> Tensor:
        return self.backend.cast(self, np.int64)

    def to_float(self) -> Tensor:
        return self.backend.cast(self, np.float32)

    def count(self) -> Tensor:
        """Return the length of the first axis."""
        return self.backend.count(self)

    def column(self) -> Tensor:
        """Add a last axis of length 1, which makes a vector a matrix of one column."""
        return self.backend.apply("Unsqueeze", self, [-1])

    def row(self) -> Tensor:
        """Add a first axis of length 1, which makes a vector a matrix of one row."""
        return self.backend.apply("Unsqueeze", self, [0])

    def cumsum(self) -> Tensor:
        return self.backend.apply("CumSum", self, 0)

    def max(self, axis: int) -> Tensor:
        """Return the greatest numbers along an axis, which must not be empty itself."""
        return self.backend.max(self, axis)

    def nonzero(self) -> Tensor:
        """Return the indices at which a vector is true."""
        return self.backend.nonzero(self)

    def unique(self) -> tuple[Tensor, Tensor]:
        """Return a vector's distinct values in order of appearance, and each item's among them."""
        return self.backend.unique(self)

    def shifted(self, offset: int, fill: int | bool = 0) -> Tensor:
        """Return `self[i + offset]` for each `i` of a vector, with `fill` beyond its ends."""
        padding = np.full(abs(offset), fill)
        if offset >= 0:
            return self.backend.concat([self, padding], axis=0)[offset:]
        return self.backend.concat([padding, self], axis=0)[:offset]

    def look_up(self, table: KeyLookup) -> Tensor:
        """Return the id of each of these keys, which may have any shape."""
        if len(table.keys) == 0:  # neither library takes an empty table
            return self * 0 + table.default
        return self.backend.look_up(self, table)


class Backend(ABC):
    """The operations that each library carries out in its own way. `Tensor` describes most."""

    @abstractmethod
    def constant(self, value: Any) -> Tensor:
        """Return an array or a number as a tensor, with the type that `as_array` gives it."""

    @abstractmethod
    def apply(self, name: str, *operands: Any) -> Tensor:
        """Apply an operator that both libraries have, by its name in ONNX."""

    @abstractmethod
    def floor_divide(self, x: Tensor, divisor: int) -> Tensor: ...

    @abstractmethod
    def slice(self, x: Tensor, start: int, stop: int | None) -> Tensor: ...

    @abstractmethod
    def cast(self, x: Tensor, dtype: type) -> Tensor: ...

    @abstractmethod
    def count(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def max(self, x: Tensor, axis: int) -> Tensor: ...

    @abstractmethod
    def nonzero(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def unique(self, x: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def look_up(self, keys: Tensor, table: KeyLookup) -> Tensor: ...

    @abstractmethod
    def concat(self, parts: Sequence[Any], axis: int) -> Tensor: ...

    @abstractmethod
    def full(self, count: Tensor, value: int | float) -> Tensor: ...

    @abstractmethod
    def scatter(
        self, initial: Tensor, rows: Tensor, values: Tensor, reduction: Reduction
    ) -> Tensor: ...

    @abstractmethod
    def pool(self, values: Tensor, rows: Tensor, num_rows: Tensor, reduction: Pooling) -> Tensor:
        """Reduce a matrix of floats to `num_rows` rows, each of which begins as zeros.

        `rows` names the result's row for each row of `values`, in ascending order.
        """

    def segment_sum(self, values: Tensor, rows: Tensor, num_rows: Tensor) -> Tensor:
        """Return the sum of each row's integers. A library may have one operation for this."""
        return self.scatter(self.full(num_rows, 0), rows, values, "add")

    def tensor(self, operand: Any) -> Tensor:
        """Return a tensor as it is, and anything else as a constant."""
        return operand if isinstance(operand, Tensor) else self.constant(operand)


def as_array(value: Any) -> np.ndarray:
    """Return a constant's array. A Python float becomes a float32, and an array keeps its type."""
    return np.asarray(value, np.float32 if isinstance(value, float) else None)


def take(integers: Any, indices: Tensor) -> Tensor:
    """Return `integers[indices]`, with the non-negative integers stored in their smallest type."""
    array = np.asarray(integers)
    stored = array.astype(np.min_scalar_type(array.max()))
    # Both libraries cast a constant once, as they load the graph.
    return indices.backend.constant(stored).to_int()[indices]


def concat(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Join tensors and arrays along an axis. At least one of them must be a tensor."""
    tensor = next(part for part in parts if isinstance(part, Tensor))
    return tensor.backend.concat(parts, axis)


def full(count: Tensor, value: int | float) -> Tensor:
    """Return a vector that repeats a number `count` times."""
    return count.backend.full(count, value)


def arange(count: Tensor) -> Tensor:
    """Return the integers from 0 up to `count`, without it."""
    return count.backend.apply("Range", 0, count, 1)


def scatter(initial: Tensor, rows: Tensor, values: Tensor, reduction: Reduction) -> Tensor:
    """Combine each of the values with the item of the vector `initial` that `rows` names."""
    return initial.backend.scatter(initial, rows, values, reduction)


def segment_sum(values: Tensor | int, rows: Tensor, num_rows: Tensor) -> Tensor:
    """Return the sum of each row's integers, given the row of each."""
    if not isinstance(values, Tensor):
        values = full(rows.count(), values)
    return rows.backend.segment_sum(values, rows, num_rows)


def rows_of_items(ends: Tensor) -> Tensor:
    """Return each item's row. For example, rows that end at [2, 2, 3] give [0, 0, 2]."""
    num_items = concat([[0], ends]).max(axis=0)
    return segment_sum(1, ends, num_items + 1).cumsum()[:-1]


def enumerate_rows(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return each item's row and its position in that row, for rows of these lengths.

    For example, the lengths [2, 0, 1] give the rows [0, 0, 2] and the positions [0, 1, 0].
    """
    ends = lengths.cumsum()
    rows = rows_of_items(ends)
    return rows, arange(rows.count()) - (ends - lengths)[rows]


def is_inside_span(lengths: Tensor, max_length: int) -> Tensor:
    """Return whether an earlier span covers each item, given the length of the span at each."""
    is_inside = (lengths > 1).shifted(-1, fill=False)
    for offset in range(2, max_length):
        is_inside |= (lengths > offset).shifted(-offset, fill=False)
    return is_inside
