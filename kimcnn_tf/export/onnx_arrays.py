"""The back end of `arrays.Tensor` that adds standard operators to an ONNX graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from kimcnn_tf.export.arrays import Backend, KeyLookup, Pooling, Reduction, Tensor, as_array

_ML_DOMAIN = "ai.onnx.ml"
_OWN_DOMAIN = "kimcnn"  # of the functions that the file itself defines
# The first versions in which `ScatterElements` takes a maximum, and `LabelEncoder` takes tensors.
_OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid(_ML_DOMAIN, 4)]
_END = np.iinfo(np.int64).max


class OnnxBackend(Backend):
    """The nodes and the constants of a graph that is being built."""

    def __init__(self) -> None:
        self.constants: dict[str, np.ndarray] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._small_constants: dict[str, str] = {}  # the name of each, by its `repr`
        self._table_names: dict[KeyLookup, str] = {}

    def constant(self, value: Any) -> Tensor:
        array = as_array(value)
        name = f"constant_{len(self.constants)}"
        if array.size == 1:  # a graph uses the same few numbers many times
            name = self._small_constants.setdefault(repr((array.dtype, array.tolist())), name)
        self.constants[name] = array
        return Tensor(self, name)

    def apply(self, name: str, *operands: Any, **attributes: Any) -> Tensor:
        """Add a node of any ONNX operator, and return its first output."""
        return self._add_node(name, operands, num_outputs=1, **attributes)[0]

    def floor_divide(self, x: Tensor, divisor: int) -> Tensor:
        return self.apply("Div", x - x % divisor, divisor)  # `Div` alone would truncate

    def slice(self, x: Tensor, start: int, stop: int | None) -> Tensor:
        return self.apply("Slice", x, [start], [_END if stop is None else stop])

    def cast(self, x: Tensor, dtype: type) -> Tensor:
        return self.apply("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def count(self, x: Tensor) -> Tensor:
        return self.apply("Shape", x)[0]

    def max(self, x: Tensor, axis: int) -> Tensor:
        return self.apply("ReduceMax", x, [axis], keepdims=0)

    def nonzero(self, x: Tensor) -> Tensor:
        return self.apply("NonZero", x)[0]

    def unique(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values, _, inverse = self._add_node("Unique", [x], num_outputs=3, sorted=0)
        return values, inverse

    def look_up(self, keys: Tensor, table: KeyLookup) -> Tensor:
        name = self._table_names.setdefault(table, f"table_{len(self._table_names)}")
        return self.apply(name, keys, domain=_OWN_DOMAIN)  # `to_model` defines it

    def concat(self, parts: Sequence[Any], axis: int) -> Tensor:
        return self.apply("Concat", *parts, axis=axis)

    def full(self, count: Tensor, value: int | float) -> Tensor:
        return self.apply("Expand", value, count.column())

    def scatter(
        self, initial: Tensor, rows: Tensor, values: Tensor, reduction: Reduction
    ) -> Tensor:
        # `ScatterND` would do too, but its threads could update one row at the same time.
        return self.apply("ScatterElements", initial, rows, values, reduction=reduction)

    def pool(self, values: Tensor, rows: Tensor, num_rows: Tensor, reduction: Pooling) -> Tensor:
        shape = self.concat([num_rows.column(), self.apply("Shape", values, start=1)], axis=0)
        return self.scatter_rows(self.apply("Expand", 0.0, shape), rows, values, reduction)

    def scatter_rows(
        self, initial: Tensor, rows: Tensor, values: Tensor, reduction: Reduction
    ) -> Tensor:
        """Combine each row of the matrix `values` with the row of `initial` that `rows` names."""
        indices = self.apply("Expand", rows.column(), self.apply("Shape", values))
        return self.scatter(initial, indices, values, reduction)

    def to_model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """Return the graph as a model that has these inputs and outputs."""
        constants = [numpy_helper.from_array(each, name) for name, each in self.constants.items()]
        graph = helper.make_graph(self._nodes, "kimcnn", inputs, outputs, constants)
        # This chooses the oldest file format that has the operators, so older runtimes read it.
        model = helper.make_model_gen_version(graph, opset_imports=_OPSETS)
        for table, name in self._table_names.items():
            _define_table(model, name, table)
        if model.functions:
            model.opset_import.append(helper.make_opsetid(_OWN_DOMAIN, 1))
        return model

    def name_output(self, x: Tensor, name: str) -> None:
        """Give a tensor the name by which it is an output of the model."""
        self._nodes.append(helper.make_node("Identity", [x.value], [name]))

    def _add_node(
        self, op_type: str, operands: Sequence[Any], num_outputs: int, **attributes: Any
    ) -> list[Tensor]:
        """Add a node, and return its first `num_outputs` outputs."""
        inputs = [self.tensor(operand).value for operand in operands]
        outputs = [f"{op_type}_{len(self._nodes)}_{i}" for i in range(num_outputs)]
        self._nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return [Tensor(self, name) for name in outputs]


def _define_table(model: onnx.ModelProto, name: str, table: KeyLookup) -> None:
    """Store a table in the one node that uses it, or else in a function that all such call."""
    calls = [node for node in model.graph.node if node.op_type == name]
    if len(calls) == 1:
        [call] = calls
        call.CopyFrom(_look_up_node(table, call.input[0], call.output[0]))
        return
    node = _look_up_node(table, "keys", "ids")
    function = helper.make_function(_OWN_DOMAIN, name, node.input, node.output, [node], _OPSETS)
    model.functions.append(function)


def _look_up_node(table: KeyLookup, keys: str, ids: str) -> onnx.NodeProto:
    """Return a node that holds the table, given the names of its input and its output."""
    return helper.make_node(
        "LabelEncoder",
        [keys],
        [ids],
        domain=_ML_DOMAIN,
        keys_tensor=numpy_helper.from_array(np.asarray(table.keys)),
        # Unlike raw data, a list of small numbers takes only the bytes that each one needs.
        values_tensor=helper.make_tensor(
            "ids", TensorProto.INT64, table.ids.shape, table.ids.tolist()
        ),
        default_tensor=numpy_helper.from_array(np.array([table.default], np.int64)),
    )
