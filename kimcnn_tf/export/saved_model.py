"""Add a version to a TF Serving base path, with its SavedModel's signatures and warm-up requests.

The SavedModel has no checkpoint. Its one asset is the weights file, which it reads as it loads in
order to precompute its tables. This has three benefits: the weights are on the disk only once, a
server keeps no embeddings in memory, and the folder may have any name, whereas TensorFlow would
read a checkpoint's path as a glob pattern.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef
from tensorflow_serving.apis import prediction_log_pb2

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.export.serving_graph import TextFeatures, TextGraph, WeightsFile
from kimcnn_tf.progress import logger, quiet
from kimcnn_tf.runtime.predictions import abstain_threshold, class_thresholds, lowest_float32
from kimcnn_tf.runtime.table import precompute_table
from kimcnn_tf.store import digests
from kimcnn_tf.store.folder import FORMAT_VERSION, complete, read_metadata, write_weights
from kimcnn_tf.store.model import Model, Table, Version
from kimcnn_tf.store.tensors import by_name, locate_tensors, pack, unpack
from kimcnn_tf.store.versions import (
    FINGERPRINTS,
    GRAPH,
    WARMUP,
    WEIGHTS,
    publish,
    report_path,
    write_report,
)

log = logger(__name__)

v1 = tf.compat.v1

PREDICT = "serving_default"  # the signature from texts to labels and probabilities
CLASSIFY = "classify"  # the signature of TF Serving's Classify API, which takes tf.Example records
LABEL = "label"  # the same without the probabilities, which are most of an answer's bytes
EMBED = "embed"  # the signature from texts to sentence vectors
_WARMUP_TEXTS = [b"A short text, to warm the model up.", b""]


def save(
    version: Version,
    base: Path,
    quantize: bool | None = None,
    *,
    table: Table | None = None,
) -> Path:
    """Save a model as the next numbered version under `base`. It appears whole or not at all.

    Args:
        version: The model, with its record. Its report and fingerprints go beside the versions.
        base: The folder that holds the versions, which TF Serving calls the base path.
        quantize: Whether to make a smaller folder, with all the large weights in int8.
            By default, a model that is quantized stays so.
        table: The model's table, if the caller has just computed it. The version's own is never
            used, since it may come from a file and no longer follow the weights.

    Returns:
        The new version's folder.

    Raises:
        KimCNNError: If the folder cannot be written, or the model's scores are not finite.
    """
    _require_finite(by_name(version.model.weights, version.model.settings).values())
    if quantize is None:
        quantize = version.model.quantized_format is not None
    model = replace(version.model, quantized_format=FORMAT_VERSION if quantize else None)
    if quantize:  # the table's scales must suit the weights as they will be read
        weights = unpack(pack(model.weights, model.settings, quantize), model.settings)
        table = precompute_table(replace(model, weights=weights))
    stored_table = table or precompute_table(model)
    _require_finite(stored_table)
    version = replace(version, model=model)

    def write_version(folder: Path) -> None:
        write_weights(model, stored_table, folder, quantize)
        write_saved_model(version.model, folder)
        complete(version, folder, quantize)
        if model.trained_on is not None:
            _save_fingerprints(model.trained_on, base, read_metadata(folder)["checksum"])

    try:
        folder = publish(base, write_version)
    except OSError as error:
        raise _saving_error(base, error.strerror or str(error)) from error
    except tf.errors.OpError as error:
        raise _saving_error(base, error.message.splitlines()[0]) from error
    if version.report:
        _save_report(version.report, folder)
    return folder


def _save_fingerprints(trained_on: np.ndarray, base: Path, checksum: str) -> None:
    """Write a version's fingerprints. A failure is no error, since the model works without them."""
    try:
        digests.write(trained_on, base, checksum)
    except OSError as error:
        log.warning(
            "Writing to %s failed (%s), so the new version will not know its training texts.",
            base / FINGERPRINTS,
            error.strerror or error,
        )


def _save_report(report: str, folder: Path) -> None:
    """Write a saved version's report. A failure is no error, since the model works without it."""
    try:
        write_report(report, folder)
    except OSError as error:
        log.warning(
            "The model is saved, but writing its report to %s failed (%s).",
            report_path(folder),
            error.strerror or error,
        )


def _saving_error(base: Path, cause: str) -> KimCNNError:
    return KimCNNError(
        f"Saving in {base} failed ({cause}). Its older versions are unharmed. "
        "Free some space, or choose another folder that you can write to."
    )


def write_saved_model(model: Model, folder: Path) -> None:
    """Write the SavedModel into a folder that already holds the model's weights file."""
    weights_path = folder / WEIGHTS
    locations = locate_tensors(np.memmap(weights_path, mode="r").data)
    with tf.Graph().as_default() as graph:
        # Whatever loads the SavedModel feeds the asset's full path to this placeholder.
        asset_path = v1.placeholder_with_default(weights_path.name, [])
        weights_file = WeightsFile(tf.io.read_file(asset_path), locations)
        signatures = _build_signatures(TextGraph(model, weights_file))
        initializer = v1.tables_initializer()
        graph.add_to_collection(v1.saved_model.MAIN_OP_KEY, initializer)
        meta_graph = v1.train.export_meta_graph(
            collection_list=[v1.saved_model.MAIN_OP_KEY], strip_default_attrs=True
        )

    meta_graph.meta_info_def.tags.append(tf.saved_model.SERVING)
    asset = meta_graph.asset_file_def.add(filename=weights_path.name)
    asset.tensor_info.name = asset_path.name
    for name, signature in signatures.items():
        meta_graph.signature_def[name].CopyFrom(signature)
    saved_model = saved_model_pb2.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    (folder / GRAPH).write_bytes(saved_model.SerializeToString(deterministic=True))
    (folder / "variables").mkdir()  # it stays empty, but tools recognize a SavedModel by it
    _write_warmup_requests(folder / WARMUP)


def _require_finite(arrays: Iterable[np.ndarray]) -> None:
    """Refuse a model that would answer NaN, given its weights or their products."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise KimCNNError(
            "The model was not saved, because its scores are not finite (NaN or infinity). "
            "Train it again with a lower learning rate."
        )


def _build_signatures(graph: TextGraph) -> dict[str, SignatureDef]:
    """Add the signatures' inputs and outputs to the graph, and return them by name."""
    examples = v1.placeholder(tf.string, [None], "inputs")
    # The signatures share one graph, which a request enters either here or at the examples.
    texts = v1.placeholder_with_default(_example_texts(examples), [None], "text")
    features = graph.features(texts)
    vectors = features.vectors
    predictions = _predictions(graph, texts, features)
    top_prediction = {name: predictions[name] for name in ("label", "score", "confident")}

    with quiet("tensorflow"):  # it warns that these builders are deprecated, but has no others
        return {
            PREDICT: v1.saved_model.predict_signature_def({"text": texts}, predictions),
            LABEL: v1.saved_model.predict_signature_def({"text": texts}, top_prediction),
            EMBED: v1.saved_model.predict_signature_def({"text": texts}, {"vector": vectors}),
            CLASSIFY: v1.saved_model.classification_signature_def(
                examples=examples,
                classes=predictions["classes"],
                scores=predictions["probabilities"],
            ),
        }


def _example_texts(examples: tf.Tensor) -> tf.Tensor:
    """Return each serialized Example's text: empty if it has none, and joined if it has several.

    A server batches the requests of different clients, so an error here would fail all of them.
    """
    texts = tf.io.parse_example(examples, {"text": tf.io.VarLenFeature(tf.string)})["text"]
    return tf.strings.unsorted_segment_join(
        texts.values, texts.indices[:, 0], num_segments=tf.size(examples), separator="\n"
    )


def _predictions(
    graph: TextGraph, texts: tf.Tensor, features: TextFeatures
) -> dict[str, tf.Tensor]:
    """Return the default signature's outputs by name, given the texts' features."""
    model = graph.model
    class_names = [str(label) for label in model.classes]
    probabilities = graph.probabilities(features)
    decided = probabilities
    if model.positive:  # as in `Model.top_classes`
        is_its_column = [label == model.positive.label for label in model.classes]
        reaches = probabilities >= lowest_float32(model.positive.threshold)
        decided = tf.where(is_its_column, tf.where(reaches, np.inf, -np.inf), probabilities)
    top_classes = tf.argmax(decided, axis=1)
    outputs = {
        "label": tf.gather(class_names, top_classes),
        "score": tf.gather(probabilities, top_classes, batch_dims=1),
        "probabilities": probabilities,
        # Repeated for each text, because a server splits every output along axis 0.
        "classes": tf.tile([class_names], [tf.size(texts), 1]),
    }
    if model.thresholds is not None:
        outputs["selected"] = probabilities >= class_thresholds(model)
    # Also without a threshold, so that a client's code suits every version.
    outputs["confident"] = outputs["score"] >= abstain_threshold(model)
    return outputs


def _write_warmup_requests(path: Path) -> None:
    """Write one request for each signature, which a server runs before it takes real ones."""
    logs = [_predict_log(PREDICT), _predict_log(LABEL), _predict_log(EMBED), _classify_log()]
    path.parent.mkdir()
    with tf.io.TFRecordWriter(os.fsencode(path)) as writer:
        for log in logs:
            writer.write(log.SerializeToString())


def _predict_log(signature_name: str) -> prediction_log_pb2.PredictionLog:
    """Return a warm-up request for TF Serving's Predict API."""
    log = prediction_log_pb2.PredictionLog()
    request = log.predict_log.request
    request.model_spec.signature_name = signature_name
    request.inputs["text"].CopyFrom(tf.make_tensor_proto(_WARMUP_TEXTS))
    return log


def _classify_log() -> prediction_log_pb2.PredictionLog:
    """Return a warm-up request for TF Serving's Classify API."""
    log = prediction_log_pb2.PredictionLog()
    request = log.classify_log.request
    request.model_spec.signature_name = CLASSIFY
    for text in _WARMUP_TEXTS:
        example = request.input.example_list.examples.add()
        example.features.feature["text"].bytes_list.value.append(text)
    return log
