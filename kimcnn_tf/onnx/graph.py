"""Build an ONNX graph with expressions that read like NumPy's.

Every integer is an int64, whose sums and products wrap as the words' keys need. A count is a
tensor of shape [1]. Rows of different lengths lie end to end in one vector, without padding.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_ML_DOMAIN = "ai.onnx.ml"
# The first versions in which `ScatterElements` takes a maximum, and `LabelEncoder` takes tensors.
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid(_ML_DOMAIN, 4)]
_END = np.iinfo(np.int64).max


def _operator(op_type: str) -> Callable[..., Tensor]:
    """Return a method that applies an ONNX operator to a tensor and the method's arguments."""
    return lambda self, *others: self.graph.op(op_type, self, *others)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Each operation on it adds a node to that graph."""

    graph: Graph
    name: str

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")  # truncates integers
    __mod__ = _operator("Mod")
    __matmul__ = _operator("MatMul")
    __lt__ = _operator("Less")
    __le__ = _operator("LessOrEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    __and__ = _operator("And")
    __or__ = _operator("Or")
    __invert__ = _operator("Not")
    __getitem__ = _operator("Gather")
    equals = _operator("Equal")
    where = _operator("Where")
    at_most = _operator("Min")
    at_least = _operator("Max")
    reshape = _operator("Reshape")

    def __floordiv__(self, divisor: int) -> Tensor:
        return (self - self % divisor) / divisor

    def to_int(self) -> Tensor:
        return self.graph.op("Cast", self, to=TensorProto.INT64)

    def to_float(self) -> Tensor:
        return self.graph.op("Cast", self, to=TensorProto.FLOAT)

    def count(self) -> Tensor:
        """Return the length of the first axis."""
        return self.graph.op("Shape", self, end=1)

    def column(self) -> Tensor:
        """Return a vector as a matrix of one column."""
        return self.graph.op("Unsqueeze", self, [1])

    def cumsum(self) -> Tensor:
        return self.graph.op("CumSum", self, 0)

    def nonzero(self) -> Tensor:
        """Return the indices at which a vector is true."""
        return self.graph.op("NonZero", self)[0]

    def shifted(self, offset: int, fill: int | bool = 0) -> Tensor:
        """Return `self[i + offset]` for each `i` of a vector, with `fill` beyond its ends."""
        padding = np.full(abs(offset), fill)
        if offset >= 0:
            padded = self.graph.op("Concat", self, padding, axis=0)
            return self.graph.op("Slice", padded, [offset], [_END])
        padded = self.graph.op("Concat", padding, self, axis=0)
        return self.graph.op("Slice", padded, [0], [offset])

    def look_up(self, keys: np.ndarray, ids: np.ndarray, default: int) -> Tensor:
        """Return the id of each of these keys in a hash table, or `default` for an absent key."""
        if len(keys) == 0:
            return self * 0 + default
        return self.graph.op(
            "LabelEncoder",
            self,
            domain=_ML_DOMAIN,
            keys_tensor=numpy_helper.from_array(keys),
            # Unlike raw data, a list of small numbers takes only the bytes that each one needs.
            values_tensor=helper.make_tensor("ids", TensorProto.INT64, ids.shape, ids.tolist()),
            default_tensor=numpy_helper.from_array(np.array([default], np.int64)),
        )


class Graph:
    """The nodes and the constants of a graph that is being built."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Add a node, and return its output. An input that is not a tensor becomes a constant."""
        return self.op_with_outputs(op_type, 1, *inputs, **attributes)[0]

    def op_with_outputs(
        self, op_type: str, num_outputs: int, *inputs: Any, **attributes: Any
    ) -> list[Tensor]:
        """Add a node, and return its first `num_outputs` outputs."""
        tensors = [each if isinstance(each, Tensor) else self.constant(each) for each in inputs]
        input_names = [tensor.name for tensor in tensors]
        names = [f"{op_type}_{len(self.nodes)}_{i}" for i in range(num_outputs)]
        self.nodes.append(helper.make_node(op_type, input_names, names, **attributes))
        return [Tensor(graph=self, name=name) for name in names]

    def constant(self, value: Any) -> Tensor:
        """Store an array or a number in the graph. A Python float becomes a float32."""
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return Tensor(graph=self, name=name)


def take(integers: Any, indices: Tensor) -> Tensor:
    """Return `integers[indices]`, with the non-negative integers stored in their smallest type."""
    array = np.asarray(integers)
    stored = array.astype(np.min_scalar_type(array.max()))
    return indices.graph.constant(stored)[indices].to_int()


def arange(count: Tensor) -> Tensor:
    """Return the integers from 0 up to `count`, without it."""
    return count.graph.op("Range", 0, count[0], 1)


def scatter(initial: Tensor, rows: Tensor, values: Tensor | int, reduction: str) -> Tensor:
    """Combine each of the values with its row of `initial`, by "add", "min" or "max"."""
    graph = initial.graph
    if not isinstance(values, Tensor):
        values = graph.op("Expand", values, rows.count())
    # `ScatterND` needs fewer indices, but its threads could update one row at the same time.
    indices = graph.op("Expand", rows, graph.op("Shape", values))
    return graph.op("ScatterElements", initial, indices, values, reduction=reduction)


def segment_sum(values: Tensor | int, rows: Tensor, num_rows: Tensor) -> Tensor:
    """Return the sum of each row's integers, given the row of each."""
    return scatter(rows.graph.op("Expand", 0, num_rows), rows, values, "add")


def enumerate_rows(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return each item's row and its position in that row, for rows of these lengths.

    For example, the lengths [2, 0, 1] give the rows [0, 0, 2] and the positions [0, 1, 0].
    """
    ends = lengths.cumsum()
    num_items = lengths.graph.op("ReduceSum", lengths)
    items = arange(num_items)
    rows = segment_sum(1, ends, num_items + 1).cumsum()[items]
    return rows, items - (ends - lengths)[rows]
