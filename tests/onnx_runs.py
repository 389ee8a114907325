"""Running ONNX graphs on raw texts."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from kimcnn_tf.export.arrays import Tensor
from kimcnn_tf.export.encoder import ArrayEncoder
from kimcnn_tf.export.onnx_arrays import OnnxBackend, read_code_points
from kimcnn_tf.text.texts import to_bytes


def open_session(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options)


def run(session, texts):
    encoded = list(map(to_bytes, texts))
    utf8 = np.zeros((len(encoded), max(map(len, encoded), default=0)), np.uint8)
    for row, text in zip(utf8, encoded, strict=True):
        row[: len(text)] = np.frombuffer(text, np.uint8)
    return session.run(None, {"utf8": utf8})


def encode(encoder, texts):
    """Returns the ids that the ONNX file's tokenizer gives, and each text's number of them."""
    graph = OnnxBackend()
    tokenizer = encoder.tokenizer
    code_points = read_code_points(graph, Tensor(graph, "utf8"), tokenizer.limit)
    found = ArrayEncoder(encoder, tokenizer.characters).encode(code_points)
    names = (found.ids.value, found.lengths.value)
    model = graph.to_model(
        inputs=[helper.make_tensor_value_info("utf8", TensorProto.UINT8, [None, None])],
        outputs=[helper.make_tensor_value_info(name, TensorProto.INT64, [None]) for name in names],
    )
    return run(open_session(model.SerializeToString()), texts)
