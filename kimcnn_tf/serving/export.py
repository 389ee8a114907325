"""Writing the SavedModel: its signatures and its warm-up requests.

It has no checkpoint. As it loads, it reads the weights' file, which is its one asset, and works out
its tables. So the weights are on the disk once, a server keeps no embeddings, and the folder may
have any name: TensorFlow would take a checkpoint's path for a pattern.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import quiet
from kimcnn_tf.serving.graph import TextGraph
from kimcnn_tf.serving.loading import Loading
from kimcnn_tf.store.filenames import GRAPH, WARMUP, WEIGHTS
from kimcnn_tf.store.model import Model
from kimcnn_tf.store.tensors import places

v1 = tf.compat.v1

PREDICT, CLASSIFY, EMBED = "serving_default", "classify", "embed"
_WARMUP_TEXTS = [b"A short text, to warm the model up.", b""]


def write_saved_model(model: Model, folder: Path) -> None:
    """The weights' file must be in the folder already. The graph answers a request first."""
    with tf.Graph().as_default() as graph:
        name = Path(WEIGHTS).name
        path = v1.placeholder_with_default(name, [])  # the loader feeds the whole path
        loading = Loading(tf.io.read_file(path), places(folder / WEIGHTS))
        signatures, start = _signatures(TextGraph(model, loading)), v1.tables_initializer()
        graph.add_to_collection(v1.saved_model.MAIN_OP_KEY, start)
        kept = [v1.saved_model.MAIN_OP_KEY]
        meta = v1.train.export_meta_graph(collection_list=kept, strip_default_attrs=True)

        options = v1.ConfigProto()
        options.graph_options.rewrite_options.disable_meta_optimizer = True  # slower than a run
        with v1.Session(config=options) as session:
            session.run(start, {path: os.fsencode(folder / WEIGHTS)})
            asked = signatures[PREDICT]
            feed = {asked.inputs["text"].name: _WARMUP_TEXTS}
            if not np.isfinite(session.run(asked.outputs["probabilities"].name, feed)).all():
                raise KimCNNError(
                    "The model's scores are not finite, so it was not saved. Retrain it."
                )

    meta.meta_info_def.tags.append(tf.saved_model.SERVING)
    meta.asset_file_def.add(filename=name).tensor_info.name = path.name
    for key, signature in signatures.items():
        meta.signature_def[key].CopyFrom(signature)
    saved = saved_model_pb2.SavedModel(saved_model_schema_version=1, meta_graphs=[meta])
    (folder / GRAPH).write_bytes(saved.SerializeToString(deterministic=True))
    (folder / "variables").mkdir()  # tools know a SavedModel by it
    _write_warmup(folder / WARMUP)


def _signatures(graph: TextGraph) -> dict[str, Any]:
    model = graph.model
    names = [str(label) for label in model.classes]

    def predict(text: tf.Tensor, vectors: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = graph.probabilities(vectors)
        outputs = {
            "label": tf.gather(names, tf.argmax(probabilities, axis=1)),
            "score": tf.reduce_max(probabilities, axis=1),
            "probabilities": probabilities,
            # Repeated for each text, because a server splits every output along axis 0.
            "classes": tf.tile([names], [tf.size(text), 1]),
        }
        if model.thresholds is not None:
            outputs["selected"] = probabilities >= model.thresholds
        if model.abstain_threshold is not None:
            outputs["confident"] = outputs["score"] >= model.abstain_threshold
        return outputs

    text = v1.placeholder(tf.string, [None], "text")
    vectors = graph.sentence_vectors(text)
    inputs = v1.placeholder(tf.string, [None], "inputs")
    parsed = tf.io.parse_example(inputs, {"text": tf.io.FixedLenFeature([], tf.string)})["text"]
    classified = predict(parsed, graph.sentence_vectors(parsed))
    with quiet("tensorflow"):  # it calls these builders deprecated, and has no others
        return {
            PREDICT: v1.saved_model.predict_signature_def({"text": text}, predict(text, vectors)),
            EMBED: v1.saved_model.predict_signature_def({"text": text}, {"vector": vectors}),
            CLASSIFY: v1.saved_model.classification_signature_def(
                inputs, classified["classes"], classified["probabilities"]
            ),
        }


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
    with tf.io.TFRecordWriter(os.fsencode(path)) as writer:
        for record in records:
            writer.write(record.SerializeToString())
