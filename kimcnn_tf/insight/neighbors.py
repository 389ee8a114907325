"""Finding a word's nearest neighbours in each embedding channel."""

import numpy as np

from kimcnn_tf.config import MODES, UNKNOWN
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.rules import STRING, integer, require
from kimcnn_tf.store.model import Model

# Words are compared a block at a time, so that the embeddings are never copied whole.
BLOCK_SIZE = 4096


def neighbors(model: Model, word: str, top_k: int) -> dict[str, list[tuple[str, float]]]:
    """Find the `top_k` words whose embeddings are nearest to a word's, or to its pieces' sum.

    Returns:
        For each channel's name, (word, cosine similarity) pairs, the nearest first.
    """
    if model.settings.small:
        raise KimCNNError(
            "A small model has no `neighbors`, since it no longer has its word vectors. "
            "Ask a full model."
        )
    require("word", word, STRING)
    require("top_k", top_k, integer(1))
    word_ids = _word_ids(model, word)
    channels = MODES[model.settings.mode]
    is_word = np.array([" " not in each for each in model.vocabulary])  # unlike "<10 digits>"
    nearest_by_channel = {}
    for channel, cosines in zip(channels, _cosines_to(model, word_ids), strict=True):
        ranked_ids = np.argsort(-cosines, kind="stable")
        is_other_word = is_word[ranked_ids] & ~np.isin(ranked_ids, word_ids)
        nearest_ids = ranked_ids[is_other_word][:top_k]
        nearest_by_channel[channel] = [
            (model.vocabulary[i], float(cosines[i])) for i in nearest_ids
        ]
    return nearest_by_channel


def _word_ids(model: Model, word: str) -> np.ndarray:
    """Read a word as the model would, and return its id or those of its pieces."""
    ids = model.encoder().encode([word]).values
    known_ids = ids[ids != UNKNOWN]
    if len(word.split()) != 1 or not len(known_ids):
        raise KimCNNError(
            f"The word must be one word that the model can read; {word!r} is not. Try another word."
        )
    return known_ids


def _cosines_to(model: Model, word_ids: np.ndarray) -> np.ndarray:
    """Return the cosine similarity of every word to the sum of some, as [channels, words]."""
    total = np.sum([_unit_embeddings(model, word_id, 1) for word_id in word_ids], axis=0)
    query = _to_unit_length(total).transpose(0, 2, 1)  # [channels, dimensions, 1]
    blocks = [
        _unit_embeddings(model, start, BLOCK_SIZE) @ query  # [channels, block, 1]
        for start in range(0, len(model.vocabulary), BLOCK_SIZE)
    ]
    return np.concatenate(blocks, axis=1).squeeze(axis=2)


def _unit_embeddings(model: Model, start: int, count: int) -> np.ndarray:
    """Return a range of embeddings scaled to length 1, as [channels, count, dimensions]."""
    return _to_unit_length(np.stack(model.weights.vectors(slice(start, start + count))))


def _to_unit_length(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=2, keepdims=True)
    return vectors / np.maximum(lengths, 1e-12)
