"""From word ids to probabilities, in ONNX operators.

As in `serving/windows.py`, a window's value is a sum of products of words with filters. Here they
are computed for the distinct words of each batch, so that the file holds only the weights.

Shapes: B texts, U distinct words, W windows, D embedding dimensions, C channels, F feature maps.
"""

from collections.abc import Mapping

import numpy as np

from kimcnn_tf.config import MODES, PAD, Architecture
from kimcnn_tf.export.arrays import Tensor, concat, enumerate_rows, full, scatter, segment_sum
from kimcnn_tf.export.onnx_arrays import OnnxBackend
from kimcnn_tf.export.words import Words
from kimcnn_tf.runtime.linear import MIN_NORM
from kimcnn_tf.store.model import IDF, WORD_SCORES, Model
from kimcnn_tf.store.tensors import SCALE_SUFFIX, pack

Arrays = Mapping[str, np.ndarray]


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
    return graph.apply("Sigmoid" if model.settings.multi_label else "Softmax", logits)


def _sentence_vectors(graph: OnnxBackend, words: Words, model: Model, stored: Arrays) -> Tensor:
    """Return the pooled features of each text, after the bias and the activation."""
    architecture = model.settings
    padded_ids = concat([words.ids, [PAD]])
    distinct_ids, token_rows = padded_ids.unique()
    vectors = _embed(graph, distinct_ids, architecture, stored)  # [U, D * C]

    pooled = []
    for kernel, bias in model.weights.filters:
        width, _, _, num_maps = kernel.shape
        filters = kernel.transpose(1, 2, 0, 3).reshape(-1, width * num_maps)
        products = (vectors @ filters).reshape([-1, num_maps])  # [U * width, F]
        pooled.append(_pool(graph, products, token_rows, words.lengths, width, architecture) + bias)
    if not pooled:  # the baselines pool the word vectors themselves
        pooled.append(_pool(graph, vectors, token_rows, words.lengths, 1, architecture))
    features = graph.apply("Concat", *pooled, axis=1)
    if architecture.feature_activation == "linear":
        return features
    return graph.apply(architecture.feature_activation.capitalize(), features)


def _embed(graph: OnnxBackend, ids: Tensor, architecture: Architecture, stored: Arrays) -> Tensor:
    """Return the words' vectors [U, D * C], with zeros for the padding."""
    frozen_name, *trained_names = (f"{name}/embeddings" for name in MODES[architecture.mode])
    channels = [_read_rows(stored, frozen_name, ids)]
    for name in trained_names:
        # The trained channel omits trailing rows that equal the frozen channel's.
        last_id = len(stored[name]) - 1
        trained = _read_rows(stored, name, ids.at_most(last_id))
        channels.append((ids <= last_id).column().where(trained, channels[0]))
    stacked = graph.apply(
        "Concat", *(graph.apply("Unsqueeze", each, [2]) for each in channels), axis=2
    )
    return ids.equals(PAD).column().where(0.0, graph.apply("Flatten", stacked))


def _read_rows(stored: Arrays, name: str, ids: Tensor) -> Tensor:
    """Return rows of a stored matrix as floats. An int8 matrix stays int8 in the file."""
    rows = ids.backend.constant(stored[name])[ids]
    if name + SCALE_SUFFIX not in stored:
        return rows
    return rows.to_float() * ids.backend.constant(stored[name + SCALE_SUFFIX])[ids]


def _pool(
    graph: OnnxBackend,
    products: Tensor,
    token_rows: Tensor,
    lengths: Tensor,
    width: int,
    architecture: Architecture,
) -> Tensor:
    """Sum the products over each window of one width, and pool each text's windows, [B, F].

    Args:
        products: Row `word * width + offset` is a distinct word's product at that offset.
        token_rows: Each token's number among the distinct words, and then that of the padding.
        lengths: The number of tokens in each text.
        width: The number of tokens in a window.
    """
    stride = architecture.window_stride
    left_padding = architecture.left_padding(width)
    texts, windows = enumerate_rows((lengths + (left_padding + stride - 1)) // stride)
    offsets = np.arange(width)
    positions = (windows * stride).column() + (offsets - left_padding)  # [W, width]
    is_word = (positions >= 0) & (positions < lengths[texts].column())
    text_starts = lengths.cumsum() - lengths
    tokens = is_word.where(positions + text_starts[texts].column(), -1)
    rows = token_rows[tokens] * width + offsets
    terms = [products[graph.apply("Gather", rows, offset, axis=1)] for offset in range(width)]
    values = graph.apply("Sum", *terms)  # [W, F]

    # A 0 changes no sum, and stands in a maximum for the text's window of padding alone.
    shape = graph.apply(
        "Concat", lengths.count().column(), graph.apply("Shape", products, start=1), axis=0
    )
    zeros = graph.apply("Expand", 0.0, shape)
    if architecture.encoder != "mean":
        return graph.scatter_rows(zeros, texts, values, "max")
    return graph.scatter_rows(zeros, texts, values, "add") / lengths.at_least(1).to_float().column()


def _add_linear_branch(graph: OnnxBackend, logits: Tensor, words: Words, stored: Arrays) -> Tensor:
    """Add the bag-of-words branch's logits, as `LinearBranch` defines them."""
    num_words = len(stored[IDF])
    # One number stands for each pair of a text and a word, so that the pairs can be counted.
    pairs, pair_of_word = (words.texts * num_words + words.ids).unique()
    counts = segment_sum(1, pair_of_word, pairs.count())
    texts = pairs // num_words
    ids = pairs % num_words
    tf_idf = (graph.apply("Log", counts.to_float()) + 1.0) * _read_rows(stored, IDF, ids)
    zeros = full(logits.count(), 0.0)
    norms = graph.apply("Sqrt", scatter(zeros, texts, tf_idf * tf_idf, "add")).at_least(MIN_NORM)
    scores = _read_rows(stored, WORD_SCORES, ids) * (tf_idf / norms[texts]).column()
    return graph.scatter_rows(logits, texts, scores, "add")
