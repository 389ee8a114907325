"""Write a model's ONNX file. This needs the `onnx` extra, and not TensorFlow.

`export/layers.py` sums the products of words with filters. Here they are computed for the distinct
words of each batch, so that the file holds only the weights.

Shapes: B texts, U distinct words, D embedding dimensions, C channels, F feature maps.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from kimcnn_tf import __version__
from kimcnn_tf.config import DEFAULT_TOKENIZER, MODES, PAD, Architecture
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.export.arrays import Tensor, concat
from kimcnn_tf.export.encoder import ArrayEncoder, Words
from kimcnn_tf.export.layers import JoinedTexts, bag_of_words
from kimcnn_tf.export.onnx_arrays import OnnxBackend, read_code_points
from kimcnn_tf.runtime.predictions import abstain_threshold, class_thresholds, lowest_float32
from kimcnn_tf.store.model import IDF, WORD_SCORES, Model
from kimcnn_tf.store.tensors import CHANGES, SCALE_SUFFIX, pack
from kimcnn_tf.writing import atomic_write

Arrays = Mapping[str, np.ndarray]

INPUT = "utf8"
OUTPUT = "probabilities"
MAX_WEIGHT_BYTES = 2_000_000_000  # leaves room for the nodes in the 2 GiB that a protobuf may take


def probabilities(graph: OnnxBackend, words: Words, model: Model, quantize: bool) -> Tensor:
    """Return the probabilities [B, classes]. The weights already hold the calibration."""
    stored = pack(model.weights, model.settings, quantize)
    features = _sentence_vectors(graph, words, model, stored)
    *hidden_layers, output_layer = model.weights.head
    for layer in hidden_layers:
        features = graph.apply("Relu", features @ layer.kernel + layer.bias)
    logits = features @ output_layer.kernel + output_layer.bias
    if model.weights.linear:
        logits = _add_linear_branch(graph, logits, words, stored)
    return graph.apply(model.settings.output_activation.capitalize(), logits)


def _sentence_vectors(graph: OnnxBackend, words: Words, model: Model, stored: Arrays) -> Tensor:
    """Return the pooled features of each text, after the bias and the activation."""
    architecture = model.settings
    # The padding comes first, so that it keeps the id 0 among the batch's distinct words.
    distinct_ids, batch_ids = concat([[PAD], words.ids]).unique()
    vectors = _embed(graph, distinct_ids, architecture, stored)  # [U, D * C]
    joined = JoinedTexts(words._replace(ids=batch_ids[1:]), architecture)

    def pool(products: Tensor, width: int) -> Tensor:
        """Pool products whose row `word * width + offset` is a word's product at that offset."""
        return joined.pool(joined.windows(width), products, joined.ids * width, range(width))

    pooled = []
    for kernel, bias in model.weights.filters:
        width, _, _, num_maps = kernel.shape
        filters = kernel.transpose(1, 2, 0, 3).reshape(-1, width * num_maps)
        products = (vectors @ filters).reshape([-1, num_maps])  # [U * width, F]
        pooled.append(pool(products, width) + bias)
    if not pooled:  # the baselines pool the word vectors themselves
        pooled.append(pool(vectors, width=1))
    features = concat(pooled, axis=1)
    if architecture.feature_activation == "linear":
        return features
    return graph.apply(architecture.feature_activation.capitalize(), features)


def _embed(graph: OnnxBackend, ids: Tensor, architecture: Architecture, stored: Arrays) -> Tensor:
    """Return the words' vectors [U, D * C], with zeros for the padding."""
    frozen_name, *trained_names = (f"{name}/embeddings" for name in MODES[architecture.mode])
    channels = [_read_rows(stored, frozen_name, ids)]
    for name in trained_names:
        # The trained channel omits trailing rows that equal the frozen channel's.
        stored_name = CHANGES if CHANGES in stored else name
        last_id = len(stored[stored_name]) - 1
        trained = _read_rows(stored, stored_name, ids.at_most(last_id))
        if stored_name == CHANGES:
            trained = trained + channels[0]
        channels.append((ids <= last_id).column().where(trained, channels[0]))
    stacked = concat([channel.column() for channel in channels], axis=2)
    return ids.equals(PAD).column().where(0.0, graph.apply("Flatten", stacked))


def _read_rows(stored: Arrays, name: str, ids: Tensor) -> Tensor:
    """Return rows of a stored matrix as floats. An int8 matrix stays int8 in the file."""
    rows = ids.backend.constant(stored[name])[ids]
    if name + SCALE_SUFFIX not in stored:
        return rows
    return rows.to_float() * ids.backend.constant(stored[name + SCALE_SUFFIX])[ids]


def _add_linear_branch(graph: OnnxBackend, logits: Tensor, words: Words, stored: Arrays) -> Tensor:
    """Add the bag-of-words branch's logits."""
    bag = bag_of_words(words, graph.constant(stored[IDF]))
    scores = _read_rows(stored, WORD_SCORES, bag.ids) * bag.values.column()
    return graph.scatter_rows(logits, bag.texts, scores, "add")


def export_onnx(
    model: Model, path: Path, quantize: bool | None = None, overwrite: bool = True
) -> None:
    """Write the model as one ONNX file, whole or not at all.

    The graph takes `utf8`, a uint8 tensor [texts, bytes] that is padded with zeros, and gives
    `probabilities` [texts, classes]. With `quantize` the embeddings are stored in int8, as they
    are by default if the model is quantized.

    Raises:
        KimCNNError: If the model has another tokenizer than the default one or is too large, or
            if the file cannot be written.
    """
    if model.characters is None:
        raise KimCNNError(
            f'An ONNX file needs a model with the tokenizer "{DEFAULT_TOKENIZER}"; got '
            f'"{model.settings.tokenizer}", whose regular expressions ONNX cannot run. Train with '
            f"--tokenizer {DEFAULT_TOKENIZER}, or serve this model's folder with TF Serving."
        )
    if quantize is None:
        quantize = model.quantized_format is not None
    graph = OnnxBackend()
    encoder = model.encoder()
    code_points = read_code_points(graph, Tensor(graph, INPUT), encoder.tokenizer.limit)
    words = ArrayEncoder(encoder, model.characters).encode(code_points)
    graph.name_output(probabilities(graph, words, model, quantize), OUTPUT)
    _require_size(sum(array.nbytes for array in graph.constants.values()))

    output_shape: list[str | int] = ["texts", len(model.classes)]
    proto = graph.to_model(
        inputs=[helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["texts", "bytes"])],
        outputs=[helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, output_shape)],
    )
    proto.producer_name = "kimcnn-tf"
    proto.producer_version = __version__
    helper.set_model_props(proto, _metadata(model))
    with atomic_write(path, overwrite) as file:
        file.write(proto.SerializeToString())


def _require_size(num_bytes: int) -> None:
    """Refuse weights that one ONNX file cannot hold."""
    if num_bytes > MAX_WEIGHT_BYTES:
        raise KimCNNError(
            f"An ONNX file holds at most {MAX_WEIGHT_BYTES / 1e6:,.0f} MB of weights; got "
            f"{num_bytes / 1e6:,.0f} MB. Export the model with --small or --quantize."
        )


def _metadata(model: Model) -> dict[str, str]:
    """Return the classes, and whichever thresholds the model has, each as JSON."""
    values: dict[str, Any] = {
        "classes": model.classes,
        "thresholds": class_thresholds(model) if model.thresholds else None,
        "abstain_threshold": abstain_threshold(model) if model.abstain_threshold else None,
    }
    if model.positive:
        threshold = lowest_float32(model.positive.threshold)
        values["positive"] = {"label": model.positive.label, "threshold": threshold}
    return {key: json.dumps(value) for key, value in values.items() if value is not None}
