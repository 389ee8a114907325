"""A word's nearest words in each channel."""

from __future__ import annotations

import numpy as np

from kimcnn_tf.config import MODES, UNKNOWN, require, whole
from kimcnn_tf.data.examples import to_bytes
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.trained import Trained


def neighbors(trained: Trained, word: str, top_k: int) -> dict[str, list[tuple[str, float]]]:
    """For each channel, the nearest words and their cosines."""
    require("top_k", top_k, whole(1))
    (tokens,) = trained.tokenizer.split([to_bytes(word)])
    if len(tokens) != 1 or tokens[0] not in trained.vocabulary:
        raise KimCNNError(
            f"A word must be one token of the model's vocabulary; {word!r} is not. Try another."
        )
    row = trained.vocabulary.index(tokens[0])
    result = {}
    for channel in MODES[trained.settings.mode]:
        table = trained.weights[f"{channel}/embeddings"]
        norms = np.maximum(np.linalg.norm(table, axis=1), 1e-12)
        cosines = table @ table[row] / (norms * norms[row])
        order = np.argsort(-cosines, kind="stable")
        nearest = order[(order > UNKNOWN) & (order != row)][:top_k]
        result[channel] = [(trained.vocabulary[i], float(cosines[i])) for i in nearest]
    return result
