"""Writing the SavedModel: its signatures, its variables and its warm-up requests."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from kimcnn_tf.model.trained import Trained, Weights
from kimcnn_tf.progress import quiet
from kimcnn_tf.serving.graph import TextGraph, fold, window_spec
from kimcnn_tf.serving.storage import is_folded, pack, unpack

PREDICT, CLASSIFY, EMBED = "serving_default", "classify", "embed"
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
_WARMUP_TEXTS = [b"A short text, to warm the model up.", b""]
_STORED = "stored"


def write_saved_model(trained: Trained, folder: Path, quantize: bool) -> None:
    spec = window_spec(trained.settings.architecture)
    stored = {
        k: tf.Variable(v, trainable=False) for k, v in pack(trained.weights, quantize).items()
    }

    def table(width: int) -> _FoldedTable:
        return _FoldedTable(lambda: fold(unpack(stored), spec, width))

    root = tf.Module()
    setattr(root, _STORED, stored)  # first, so that the checkpoint names the variables from here
    small = {name: stored[name] for name in trained.weights if not is_folded(name)}
    root.graph = TextGraph(trained, [table(width) for width in spec.widths], small)
    tf.saved_model.save(root, str(folder), _signatures(root.graph, trained))
    _mark_classify(folder)
    _write_warmup(folder / WARMUP_FILE)


def read_weights(folder: Path) -> Weights:
    """Reads the variables alone. The graph beside them, which is code, is never run."""
    reader = tf.train.load_checkpoint(str(folder / "variables" / "variables"))
    keys = sorted(key for key in reader.get_variable_to_shape_map() if key.startswith(_STORED))
    # A checkpoint writes a name's "/" as ".S".
    stored = {key.split("/")[1].replace(".S", "/"): reader.get_tensor(key) for key in keys}
    return {name: tensor.numpy() for name, tensor in unpack(stored).items()}


def answers_a_request(folder: Path) -> bool:
    """Asks through a session, as a server does; tf.saved_model.load forgives more."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        with quiet("tensorflow"):  # it would advise tf.saved_model.load
            loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        signature = loaded.signature_def[PREDICT]
        feed = {signature.inputs["text"].name: _WARMUP_TEXTS}
        return bool(np.isfinite(session.run(signature.outputs["probabilities"].name, feed)).all())


class _FoldedTable(tf.saved_model.experimental.TrackableResource):
    """A table that is worked out when the model loads, as a lookup table is filled then.

    It is several times the size of the weights that it comes from, so it stays off the disk.
    """

    def __init__(self, compute: Callable[[], tf.Tensor]) -> None:
        super().__init__()
        self._compute = compute
        self._shape = tf.function(compute, autograph=False).get_concrete_function().output_shapes
        self._shared_name = f"folded_{uuid.uuid4().hex}"  # models in one process must not share

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.VarHandleOp(
            dtype=tf.float32, shape=self._shape, shared_name=self._shared_name
        )

    def _initialize(self) -> None:
        tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=self._compute())

    def read_value(self) -> tf.Tensor:
        table = tf.raw_ops.ReadVariableOp(resource=self.resource_handle, dtype=tf.float32)
        return tf.ensure_shape(table, self._shape)


def _signatures(graph: TextGraph, trained: Trained) -> dict[str, Callable]:
    names = [str(label) for label in trained.classes]

    def predict(text: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = graph.probabilities(text)
        outputs = {
            "label": tf.gather(names, tf.argmax(probabilities, axis=1)),
            "score": tf.reduce_max(probabilities, axis=1),
            "probabilities": probabilities,
            # Repeated for each text, because a server splits every output along axis 0.
            "classes": tf.tile([names], [tf.size(text), 1]),
        }
        if trained.thresholds is not None:
            outputs["selected"] = probabilities >= trained.thresholds
        return outputs

    def classify(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        examples = tf.io.parse_example(inputs, {"text": tf.io.FixedLenFeature([], tf.string)})
        outputs = predict(examples["text"])
        return {"classes": outputs["classes"], "scores": outputs["probabilities"]}

    def embed(text: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"vector": graph.sentence_vectors(text)}

    def traced(function: Callable, argument: str) -> Callable:
        spec = tf.TensorSpec([None], tf.string, argument)
        return tf.function(function, input_signature=[spec], autograph=False)

    return {
        PREDICT: traced(predict, "text"),
        CLASSIFY: traced(classify, "inputs"),
        EMBED: traced(embed, "text"),
    }


def _mark_classify(folder: Path) -> None:
    """tf.saved_model.save calls every signature a Predict one, and a server may check."""
    path = folder / "saved_model.pb"
    model = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    model.meta_graphs[0].signature_def[CLASSIFY].method_name = tf.saved_model.CLASSIFY_METHOD_NAME
    path.write_bytes(model.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and now out of date


def _write_warmup(path: Path) -> None:
    records = [prediction_log_pb2.PredictionLog() for _ in range(3)]
    for record, name in zip(records, (PREDICT, EMBED), strict=False):
        record.predict_log.request.model_spec.signature_name = name
        record.predict_log.request.inputs["text"].CopyFrom(tf.make_tensor_proto(_WARMUP_TEXTS))
    request = records[-1].classify_log.request
    request.model_spec.signature_name = CLASSIFY
    for text in _WARMUP_TEXTS:
        example = request.input.example_list.examples.add()
        example.features.feature["text"].bytes_list.value.append(text)

    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record.SerializeToString())
