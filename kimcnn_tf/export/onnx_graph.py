"""From word ids to probabilities, in ONNX operators.

`export/windows.py` sums the products of words with filters. Here they are computed for the distinct
words of each batch, so that the file holds only the weights.

Shapes: B texts, U distinct words, D embedding dimensions, C channels, F feature maps.
"""

from collections.abc import Mapping

import numpy as np

from kimcnn_tf.config import MODES, PAD, Architecture
from kimcnn_tf.export.arrays import Tensor, concat
from kimcnn_tf.export.bag_of_words import bag_of_words
from kimcnn_tf.export.onnx_arrays import OnnxBackend
from kimcnn_tf.export.windows import JoinedTexts
from kimcnn_tf.export.words import Words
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
        last_id = len(stored[name]) - 1
        trained = _read_rows(stored, name, ids.at_most(last_id))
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
