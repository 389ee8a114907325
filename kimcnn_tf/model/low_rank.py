"""Making a model small: short embeddings in one channel, and int8 weights.

A model's filters see a word only through its row of the precomputed table, `embeddings @ filters`.
That table is close to one of low rank, whose two factors are again embeddings and filters. So the
result is the same Keras graph with fewer dimensions, and finding it needs no texts.

Shapes: V words, D dimensions of all the channels together, N columns of the table (one for each
filter and offset), R the rank.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kimcnn_tf.config import PAD
from kimcnn_tf.progress import logger
from kimcnn_tf.runtime.table import BLOCK
from kimcnn_tf.store.folder import FORMAT_VERSION
from kimcnn_tf.store.model import Layer, Model, Version, Weights
from kimcnn_tf.store.tensors import pack, unpack

log = logger(__name__)

BINARY_RANK = 64
# More classes have closer decisions. On SST-1's dev rows rank 64 lost 5 points, and 128 lost 2.
RANK = 160
# The vocabulary is sorted by frequency, so by Zipf's law a word occurs about as often as
# 1 / (id + this).
ZIPF_OFFSET = 10
_FLOOR = 1e-4  # of the largest factor, for factors that are divided by
# The parts of a run's record that were measured with the full weights.
_MEASUREMENTS = ("scores", "folds", "hand_off", "positive", "baseline_macro_f1")


def small_version(version: Version) -> Version:
    """Return the version with a small model, and without the scores and report of the full one."""
    model = small_model(version.model)
    if version.model.settings.small:
        return replace(version, model=model, table=None)
    if model.abstain_threshold is not None or model.positive:
        log.warning(
            "The threshold is kept, but the small model's scores differ a little from the full "
            "one's. Check its precision with `kimcnn evaluate`."
        )
    record = {key: value for key, value in version.record.items() if key not in _MEASUREMENTS}
    if isinstance(record.get("teacher"), dict):
        record["teacher"] = record["teacher"] | {"agreement": None, "student_accuracy": None}
    return Version(model=model, record=record)


def small_model(model: Model) -> Model:
    """Return the model at a low rank and rounded, exactly as it will be after saving and loading.

    Raises:
        KimCNNError: If the model has no filters.
    """
    if model.trained_mode is None:
        settings = replace(model.settings, small=True, mode="non-static")
        rank = BINARY_RANK if len(model.classes) <= 2 else RANK
        weights = reduce_rank(model.weights, rank)
        model = replace(model, settings=settings, weights=weights, trained_mode=model.settings.mode)
    rounded = unpack(pack(model.weights, model.settings, quantize=True), model.settings)
    return replace(model, weights=rounded, quantized_format=FORMAT_VERSION)


def reduce_rank(weights: Weights, rank: int) -> Weights:
    """Return weights with one channel of at most `rank` dimensions, and nearly the same table.

    The table's squared error is least, with frequent words and influential filters counting most.
    """
    column_weights = _column_weights(weights)  # [N]
    weighted_filters = _filter_matrix(weights) * column_weights  # [D, N]
    # In these orthonormal axes the table has at most D columns, however many filters there are.
    axes, triangle = np.linalg.qr(weighted_filters.T)
    to_axes = triangle.T

    covariance = np.zeros((len(triangle), len(triangle)))
    for word_ids, embeddings in _blocks(weights):
        row_weights = (word_ids + ZIPF_OFFSET).astype(np.float32) ** -0.5
        rows = (embeddings @ to_axes) * row_weights[:, None]
        covariance += rows.T @ rows
    variances, directions = np.linalg.eigh(covariance)  # in rising order
    directions = directions[:, ::-1][:, :rank].astype(np.float32)
    # Each factor takes the root of the singular values, so that int8 suits both equally.
    balance = _floored(variances[::-1][:rank].clip(min=0) ** 0.25)

    projection = to_axes @ directions / balance  # [D, R]
    channel = np.concatenate([embeddings @ projection for _, embeddings in _blocks(weights)])
    filter_matrix = (axes @ directions * balance).T / column_weights  # [R, N]
    return replace(weights, channels=(channel,), filters=_as_filters(filter_matrix, weights))


def _blocks(weights: Weights) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the ids of a block of words, and their embeddings [block, D]. The padding's is 0."""
    for start in range(0, len(weights.channels[0]), BLOCK):
        embeddings = np.hstack(weights.vectors(slice(start, start + BLOCK)))
        word_ids = start + np.arange(len(embeddings))
        embeddings[word_ids == PAD] = 0
        yield word_ids, embeddings


def _filter_matrix(weights: Weights) -> np.ndarray:
    """Return the filters as [D, N]. The columns are ordered by width, then offset, then map."""
    by_width = []
    for layer in weights.filters:
        width, _, _, num_maps = layer.kernel.shape
        by_width.append(layer.kernel.transpose(2, 1, 0, 3).reshape(-1, width * num_maps))
    return np.hstack(by_width)


def _as_filters(matrix: np.ndarray, weights: Weights) -> tuple[Layer[np.ndarray], ...]:
    """Undo `_filter_matrix` for one channel. The widths and the biases are those of `weights`."""
    filters = []
    start = 0
    for layer in weights.filters:
        width, _, _, num_maps = layer.kernel.shape
        end = start + width * num_maps
        kernel = matrix[:, start:end].reshape(1, -1, width, num_maps).transpose(2, 1, 0, 3)
        filters.append(Layer(kernel=np.ascontiguousarray(kernel), bias=layer.bias))
        start = end
    return tuple(filters)


def _column_weights(weights: Weights) -> np.ndarray:
    """Return, for each column of the table, the root of the norm of its filter's output weights."""
    squared_norms = np.ones(len(weights.head[-1].bias))
    for layer in reversed(weights.head):
        squared_norms = layer.kernel**2 @ squared_norms
    by_width = np.split(_floored(squared_norms**0.25), len(weights.filters))
    pairs = zip(by_width, weights.filters, strict=True)
    return np.concatenate([np.tile(roots, len(layer.kernel)) for roots, layer in pairs])


def _floored(factors: np.ndarray) -> np.ndarray:
    """Return the factors in float32, with none so small that dividing by it is unsafe."""
    return np.maximum(factors, _FLOOR * factors.max() or 1).astype(np.float32)
