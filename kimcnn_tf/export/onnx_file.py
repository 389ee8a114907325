"""Write a model's ONNX file. This needs the `onnx` extra, and not TensorFlow."""

import importlib.util
import json
from pathlib import Path

from kimcnn_tf import __version__
from kimcnn_tf.config import DEFAULT_TOKENIZER
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.export.arrays import Tensor
from kimcnn_tf.export.encoder import ArrayEncoder
from kimcnn_tf.export.thresholds import abstain_threshold, class_thresholds
from kimcnn_tf.store.model import Model
from kimcnn_tf.writing import atomic_write

INPUT = "utf8"
OUTPUT = "probabilities"
MAX_WEIGHT_BYTES = 2_000_000_000  # leaves room for the nodes in the 2 GiB that a protobuf may take


def export_onnx(model: Model, path: Path, quantize: bool | None = None) -> None:
    """Write the model as one ONNX file, which replaces any file at `path` in one step.

    The graph takes `utf8`, a uint8 tensor [texts, bytes] that is padded with zeros, and gives
    `probabilities` [texts, classes]. With `quantize` the embeddings are stored in int8, as they
    are by default if the model is quantized.

    Raises:
        KimCNNError: If the model has another tokenizer than the default one or is too large, if
            the `onnx` extra is missing, or if the file cannot be written.
    """
    if model.characters is None:
        raise KimCNNError(
            f'An ONNX file needs a model with the tokenizer "{DEFAULT_TOKENIZER}"; got '
            f'"{model.settings.tokenizer}", whose regular expressions ONNX cannot run. Train with '
            f"--tokenizer {DEFAULT_TOKENIZER}, or serve this model's folder with TF Serving."
        )
    if importlib.util.find_spec("onnx") is None:
        raise UnavailableError('An ONNX file needs onnx. Install it: pip install ".[onnx]"')
    from onnx import TensorProto, helper

    from kimcnn_tf.export import onnx_graph
    from kimcnn_tf.export.onnx_arrays import OnnxBackend
    from kimcnn_tf.export.onnx_utf8 import read_code_points

    if quantize is None:
        quantize = model.quantized_format is not None
    graph = OnnxBackend()
    encoder = model.encoder()
    code_points = read_code_points(graph, Tensor(graph, INPUT), encoder.tokenizer.limit)
    words = ArrayEncoder(encoder, model.characters).encode(code_points)
    graph.name_output(onnx_graph.probabilities(graph, words, model, quantize), OUTPUT)
    _require_size(sum(array.nbytes for array in graph.constants.values()))

    output_shape: list[str | int] = ["texts", len(model.classes)]
    proto = graph.to_model(
        inputs=[helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["texts", "bytes"])],
        outputs=[helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, output_shape)],
    )
    proto.producer_name = "kimcnn-tf"
    proto.producer_version = __version__
    helper.set_model_props(proto, _metadata(model))
    with atomic_write(path) as file:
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
    values = {
        "classes": model.classes,
        "thresholds": class_thresholds(model) if model.thresholds else None,
        "abstain_threshold": abstain_threshold(model) if model.abstain_threshold else None,
    }
    return {key: json.dumps(value) for key, value in values.items() if value is not None}
