"""The embedding matrix of a vocabulary."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kimcnn_tf.config import EMBEDDING_RANGE, OFF, PAD, UNKNOWN, Settings
from kimcnn_tf.vectors.sources import Pretrained


def embedding_matrix(
    vocabulary: Sequence[str], pretrained: Pretrained | None, dimensions: int, settings: Settings
) -> np.ndarray:
    """[words, dimensions]. `settings.missing_vectors` says what a word without one gets."""
    vectors = pretrained.vectors if pretrained else {}
    found = [i for i, word in enumerate(vocabulary) if word in vectors]
    dimensions = len(next(iter(vectors.values()))) if vectors else dimensions
    matrix = np.zeros((len(vocabulary), dimensions), np.float32)
    for i in found:
        matrix[i] = vectors[vocabulary[i]]

    std = float(np.sqrt(np.vdot(matrix, matrix) / (max(len(found), 1) * dimensions)))
    if std and settings.vector_std != OFF:
        matrix *= settings.vector_std / std
        std = settings.vector_std

    if settings.missing_vectors != "zeros" or not found:
        # U[-a, a] has variance a² / 3.
        limit = std * 3**0.5 if settings.missing_vectors == "matched" and std else EMBEDDING_RANGE
        missing = np.setdiff1d(np.arange(len(vocabulary)), [PAD, UNKNOWN, *found])
        rng = np.random.default_rng(settings.seed)
        matrix[missing] = rng.uniform(-limit, limit, (len(missing), dimensions))
    return matrix
