"""Each back end of `Tensor` against NumPy."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import toy
from onnx import TensorProto, helper

from kimcnn_tf.export import arrays
from kimcnn_tf.export.arrays import KeyLookup, Tensor
from kimcnn_tf.export.onnx_arrays import OnnxBackend
from kimcnn_tf.export.tensorflow_arrays import TensorFlowBackend

ROW = np.arange(3)
BIG = 2**62 + 2**31 + 1  # neither an int32 nor a float64 holds it
TABLE = KeyLookup(np.array([3, BIG, 0]), np.array([7, 8, 9], np.int32), default=1)
EMPTY_TABLE = KeyLookup(np.zeros(0, np.int64), np.zeros(0, np.int32), default=5)


def ids_of(keys):
    return np.select([keys == 3, keys == BIG, keys == 0], [7, 8, 9], 1)


def scattered(function, x):
    result = np.full(len(x) + 4, 2)
    function.at(result, x, np.arange(len(x)))
    return result


def scatter(reduction):
    return lambda x: arrays.scatter(
        arrays.full(x.count() + 4, 2), x, arrays.arange(x.count()), reduction
    )


def positions(lengths):
    return [position for length in lengths for position in range(length)]


def distinct(x):
    return list(dict.fromkeys(x))


# Each name's function of a `Tensor`, and the same function of an array.
CASES = {
    "wrapping": (lambda x: x * BIG * BIG, lambda x: x * BIG * BIG),
    "floor": (lambda x: (x - 2) // 4 + (x - 2) // 3, lambda x: (x - 2) // 4 + (x - 2) // 3),
    "gather": (lambda x: x[x.column().at_most(ROW)], lambda x: x[np.minimum(x[:, None], ROW)]),
    "take": (lambda x: arrays.take([5, 6, 7, 70_000], x), lambda x: np.array([5, 6, 7, 70_000])[x]),
    "reshape": (lambda x: (x.column() + ROW).reshape([-1]), lambda x: (x[:, None] + ROW).ravel()),
    "cumsum": (lambda x: (x.column() + ROW).cumsum(), lambda x: (x[:, None] + ROW).cumsum(0)),
    "row": (lambda x: x.row(), lambda x: x[None]),
    "max 0": (lambda x: (x * ROW[:, None]).max(0), lambda x: 2 * x),
    "max 1": (lambda x: (x.column() * ROW + BIG).max(1), lambda x: 2 * x + BIG),
    "concat": (
        lambda x: arrays.concat([x.column(), x.column() + ROW], axis=1),
        lambda x: np.hstack([x[:, None], x[:, None] + ROW]),
    ),
    "unique": (lambda x: x.unique()[0], distinct),
    "inverse": (lambda x: x.unique()[1], lambda x: [distinct(x).index(each) for each in x]),
    "look_up": (
        lambda x: (x.column() + ROW).look_up(TABLE) + (x * BIG).look_up(TABLE).column(),
        lambda x: ids_of(x[:, None] + ROW) + ids_of(x * BIG)[:, None],
    ),
    "no keys": (lambda x: x.look_up(EMPTY_TABLE), lambda x: np.full_like(x, 5)),
    "add": (scatter("add"), lambda x: scattered(np.add, x)),
    "min": (scatter("min"), lambda x: scattered(np.minimum, x)),
    "max": (scatter("max"), lambda x: scattered(np.maximum, x)),
    "segments": (
        lambda x: arrays.segment_sum(x, x, x.count()),
        lambda x: np.bincount(x, x, len(x)),
    ),
    "where": (lambda x: (x > 1).where(x, -1), lambda x: np.where(x > 1, x, -1)),
    "left": (lambda x: x.shifted(2, fill=9), lambda x: np.append(x, [9, 9])[2:]),
    "right": (lambda x: x.shifted(-2), lambda x: np.append([0, 0], x)[:-2]),
    "nonzero": (lambda x: (x > 1).nonzero(), lambda x: np.flatnonzero(x > 1)),
    "rows": (lambda x: arrays.enumerate_rows(x)[0], lambda x: np.repeat(np.arange(len(x)), x)),
    "positions": (lambda x: arrays.enumerate_rows(x)[1], positions),
}


def onnx_model(function):
    graph = OnnxBackend()
    result = function(Tensor(graph, "x"))
    return graph.to_model(
        [helper.make_tensor_value_info("x", TensorProto.INT64, [None])],
        [helper.make_tensor_value_info(result.value, TensorProto.INT64, None)],
    )


def in_onnx(function, x):
    session = onnxruntime.InferenceSession(onnx_model(function).SerializeToString())
    return session.run(None, {"x": x})[0]


def eagerly(function, x):
    return function(TensorFlowBackend().wrap(tf.constant(x))).value.numpy()


def in_a_graph(function, x):
    backend = TensorFlowBackend()
    spec = tf.TensorSpec([None], tf.int64)
    traced = tf.function(lambda x: function(backend.wrap(x)).value, [spec], autograph=False)
    return traced(x).numpy()


@pytest.mark.parametrize("run", [in_onnx, eagerly, in_a_graph])
@pytest.mark.parametrize("name", CASES)
def test_an_operation_equals_numpys(name, run):
    function, reference = CASES[name]
    for items in [3, 0, 1, 3, 2, 0], [0], []:
        x = np.array(items, np.int64)
        np.testing.assert_array_equal(run(function, x), np.array(reference(x), int), strict=True)


def test_a_graph_holds_a_table_once():
    function, _ = CASES["look_up"]
    model = onnx_model(function)
    assert model.SerializeToString().count(TABLE.keys.tobytes()) == 1
    onnx.shape_inference.infer_shapes(model, strict_mode=True)

    backend = TensorFlowBackend()
    with tf.Graph().as_default() as graph:
        for _ in range(2):
            traced = tf.function(lambda x: function(backend.wrap(x)).value, autograph=False)
            traced(tf.constant([1]))
    assert graph.as_graph_def().SerializeToString().count(TABLE.keys.tobytes()) == 1


@pytest.mark.parametrize(
    ("module", "library"),
    [
        ("export.onnx_file, kimcnn_tf.export.onnx_file", "tensorflow"),
        ("export.saved_model", "onnx"),
    ],
)
def test_an_export_does_not_import_the_others_library(module, library):
    toy.python("-c", f"import sys, kimcnn_tf.{module}; assert {library!r} not in sys.modules")


@pytest.mark.parametrize("run", [in_onnx, eagerly, in_a_graph])
@pytest.mark.parametrize(("reduction", "expected"), [("add", [-3, 0, 3, 0]), ("max", [0, 0, 2, 0])])
def test_a_pooled_row_begins_as_zeros(run, reduction, expected):
    def pooled(x):
        rows = (x > 0).where(2, 0)
        return x.backend.pool(x.to_float().column(), rows, x.count(), reduction).to_int()

    assert run(pooled, np.array([-1, -2, 1, 2])).ravel().tolist() == expected
    assert run(pooled, np.zeros(0, np.int64)).shape == (0, 1)
