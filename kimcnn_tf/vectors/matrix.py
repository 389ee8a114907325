"""The initial embedding matrix of a vocabulary."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kimcnn_tf.config import EMBEDDING_RANGE, OFF, PAD, UNKNOWN, Settings
from kimcnn_tf.vectors.sources import Pretrained


def embedding_matrix(
    vocabulary: Sequence[str], pretrained: Pretrained | None, dimensions: int, settings: Settings
) -> np.ndarray:
    """Return a row for each word: its pretrained vector, or else a random or zero one.

    Args:
        vocabulary: The words in the order of their ids.
        pretrained: The pretrained vectors, or None to make every word's vector random.
        dimensions: The width of the matrix if there are no pretrained vectors to decide it.
        settings: `vector_std` rescales the pretrained vectors, `missing_vectors` says what a word
            without one gets, and `seed` seeds the random ones.

    Returns:
        [num_words, dimensions] in float32. The rows of padding and of the unknown word are zero.
    """
    vectors: dict[str, np.ndarray] = {}
    if pretrained and pretrained.vectors:
        vectors = pretrained.vectors
        dimensions = len(next(iter(vectors.values())))

    matrix = np.zeros((len(vocabulary), dimensions), np.float32)
    found_ids = [word_id for word_id, word in enumerate(vocabulary) if word in vectors]
    for word_id in found_ids:
        matrix[word_id] = vectors[vocabulary[word_id]]

    # The standard deviation, about zero, of the pretrained rows. It is 0 if there are none.
    num_values = max(len(found_ids), 1) * dimensions
    std = float(np.sqrt(np.vdot(matrix, matrix) / num_values))
    if std > 0 and settings.vector_std != OFF:
        matrix *= settings.vector_std / std
        std = settings.vector_std

    # A matrix of nothing but zeros could not learn, so "zeros" needs some pretrained rows.
    if settings.missing_vectors == "zeros" and found_ids:
        return matrix

    limit = EMBEDDING_RANGE
    if settings.missing_vectors == "matched" and std > 0:
        limit = std * 3**0.5  # U[-a, a] has the variance a² / 3
    missing_ids = np.setdiff1d(np.arange(len(vocabulary)), [PAD, UNKNOWN, *found_ids])
    rng = np.random.default_rng(settings.seed)
    matrix[missing_ids] = rng.uniform(-limit, limit, (len(missing_ids), dimensions))
    return matrix
