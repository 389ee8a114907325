"""A word's nearest words in each channel."""

from __future__ import annotations

import numpy as np

from kimcnn_tf.config import MODES, UNKNOWN
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.rules import STRING, require, whole
from kimcnn_tf.store.model import Model

BLOCK = 4096  # words at a time


def neighbors(model: Model, word: str, top_k: int) -> dict[str, list[tuple[str, float]]]:
    """For each channel, the nearest words and their cosines."""
    require("word", word, STRING)
    require("top_k", top_k, whole(1))
    (tokens,) = model.tokenizer.split([word])
    if len(tokens) != 1 or tokens[0] not in model.vocabulary:
        raise KimCNNError(
            f"A word must be one token of the model's vocabulary; {word!r} is not. Try another."
        )
    row = model.vocabulary.index(tokens[0])

    def directions(start: int, count: int) -> np.ndarray:
        vectors = np.stack(model.weights.vectors(slice(start, start + count)))
        return vectors / np.maximum(np.linalg.norm(vectors, axis=2, keepdims=True), 1e-12)

    own, starts = directions(row, 1).transpose(0, 2, 1), range(0, len(model.vocabulary), BLOCK)
    table = np.hstack([directions(start, BLOCK) @ own for start in starts])[..., 0]
    result = {}
    for channel, cosines in zip(MODES[model.settings.mode], table, strict=True):
        order = np.argsort(-cosines, kind="stable")
        nearest = order[(order > UNKNOWN) & (order != row)][:top_k]
        result[channel] = [(model.vocabulary[i], float(cosines[i])) for i in nearest]
    return result
