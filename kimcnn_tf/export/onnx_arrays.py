"""The back end of `arrays.Tensor` in standard ONNX operators, and the decoding of UTF-8 in them.

No operator splits a string into characters, so the graph takes bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from kimcnn_tf.export.arrays import (
    Backend,
    KeyLookup,
    Pooling,
    Reduction,
    Tensor,
    as_array,
    enumerate_rows,
    is_inside_span,
    take,
)
from kimcnn_tf.export.tokenizer import CodePoints
from kimcnn_tf.text.characters import CODE_POINTS
from kimcnn_tf.text.texts import Limit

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


def read_code_points(graph: OnnxBackend, utf8: Tensor, limit: Limit) -> CodePoints:
    """Return the code points that the limit keeps of texts [texts, bytes], padded with zeros."""
    data, byte_texts = _cut_bytes(graph, utf8, limit)
    codes, first_bytes = _decode(data)
    return CodePoints(codes=codes, texts=byte_texts[first_bytes], num_texts=utf8.count())


def _cut_bytes(graph: OnnxBackend, utf8: Tensor, limit: Limit) -> tuple[Tensor, Tensor]:
    """Return the bytes that `Limit.cut_bytes` keeps, end to end, and the text of each."""
    # The space in column 0 keeps a character, a mark or a token from joining the previous text.
    spaced = graph.apply("Pad", utf8, [0, 1, 0, 0], np.uint8(ord(" ")))
    is_used = graph.apply("Clip", spaced, np.uint8(0), np.uint8(1))
    lengths = graph.apply("ArgMax", is_used, axis=1, keepdims=0, select_last_index=1)

    # A text that keeps both its ends gets that space between them too.
    kept_lengths = lengths.at_most(limit.max_bytes + int(limit.keeps_end))
    texts, columns = enumerate_rows(kept_lengths + 1)
    if limit.keeps_end:
        middle = limit.max_bytes // 2 + 1
        is_cut = (lengths > limit.max_bytes)[texts]
        is_middle = is_cut & columns.equals(middle)
        columns = (columns > middle).where(columns + (lengths - kept_lengths)[texts], columns)
        columns = is_middle.where(0, columns)
    row_length = graph.apply("Shape", spaced)[1]
    data = spaced.reshape([-1])[texts * row_length + columns]
    return data.to_int(), texts


def _decode(data: Tensor) -> tuple[Tensor, Tensor]:
    """Decode as `text/characters.py` does. Return the code points, and where each begins."""
    # The lead byte is 0xxxxxxx, 110xxxxx, 1110xxxx or 11110xxx, and each later byte is 10xxxxxx.
    lengths = take(np.repeat([1, 0, 2, 3, 4, 0], [128, 64, 32, 16, 8, 8]), data)
    codes = data - take([0, 0, 0b11000000, 0b11100000, 0b11110000], lengths)
    continues = (data >= 0b10000000) & (data < 0b11000000)
    is_valid = lengths > 0
    for offset in (1, 2, 3):
        is_longer = lengths > offset
        is_valid &= ~is_longer | continues.shifted(offset, fill=False)
        codes = is_longer.where(codes * 64 + data.shifted(offset) - 0b10000000, codes)
    smallest = take([0, 0, 0x80, 0x800, 0x10000], lengths)  # a smaller one must take fewer bytes
    is_surrogate = (codes >= 0xD800) & (codes <= 0xDFFF)
    is_valid &= (codes >= smallest) & (codes < CODE_POINTS) & ~is_surrogate

    first_bytes = (~is_inside_span(is_valid.where(lengths, 1), max_length=4)).nonzero()
    return is_valid.where(codes, ord("\ufffd"))[first_bytes], first_bytes
