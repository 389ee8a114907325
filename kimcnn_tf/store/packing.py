"""Convert between `Weights` and the named arrays that a version folder stores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kimcnn_tf.config import Architecture
from kimcnn_tf.store.model import IDF, WORD_SCORES, LinearBranch, Weights, weight_names

SCALE_SUFFIX = "/scale"  # added to the name of an int8 array, this names its scales
_INT8_MAX = np.float32(127)


def pack(weights: Weights, architecture: Architecture, quantize: bool) -> dict[str, np.ndarray]:
    """Return the weights by their Keras names.

    With `quantize`, the embeddings, the convolutions' kernels and the words' scores are rounded to
    int8, and each gets an array of float32 scales. The other weights are small, and stay exact.
    """
    arrays = dict(zip(weight_names(architecture), weights.arrays, strict=True))
    if weights.linear:
        arrays[IDF] = weights.linear.idf
        arrays[WORD_SCORES] = weights.linear.word_scores
    if not quantize:
        return arrays
    for name, array in list(arrays.items()):
        is_convolution_kernel = array.ndim == 4
        if name.endswith("/embeddings") or is_convolution_kernel or name == WORD_SCORES:
            # Axis 1 runs along a word's vector or its scores. With a scale for each word, a few
            # decisive words do not round the many weak ones to zero.
            scales = np.abs(array).max(axis=1, keepdims=True) / _INT8_MAX
            divisors = np.where(scales == 0, 1, scales)
            arrays[name] = np.round(array / divisors).astype(np.int8)
            arrays[name + SCALE_SUFFIX] = scales
    return arrays


def unpack(stored: Mapping[str, np.ndarray], architecture: Architecture) -> Weights:
    """Return the float32 weights of arrays that `pack` made."""

    def read(name: str) -> np.ndarray:
        if name + SCALE_SUFFIX in stored:
            return stored[name] * stored[name + SCALE_SUFFIX]
        return stored[name]

    arrays = [read(name) for name in weight_names(architecture)]
    weights = Weights.from_arrays(arrays, architecture)
    if IDF in stored or WORD_SCORES in stored:
        return replace(weights, linear=LinearBranch(idf=read(IDF), word_scores=read(WORD_SCORES)))
    return weights
