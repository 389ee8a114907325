"""The weights as a version folder stores them: by name, in float32 or in int8."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from kimcnn_tf.config import Architecture
from kimcnn_tf.store.model import Weights, weight_names

SCALE = "/scale"


def pack(weights: Weights, architecture: Architecture, quantize: bool) -> dict[str, np.ndarray]:
    stored = dict(zip(weight_names(architecture), weights.arrays, strict=True))
    for name, array in list(stored.items()) if quantize else ():
        if name.endswith("/embeddings") or array.ndim == 4:
            # Axis 1 runs along a word's vector, in an embedding and in a kernel.
            scale = np.abs(array).max(axis=1, keepdims=True) / np.float32(127)
            stored[name] = np.round(array / np.where(scale, scale, 1)).astype(np.int8)
            stored[name + SCALE] = scale
    return stored


def unpack(stored: Mapping[str, np.ndarray], architecture: Architecture) -> Weights:
    arrays = [
        stored[name] * stored[name + SCALE] if name + SCALE in stored else stored[name]
        for name in weight_names(architecture)
    ]
    return Weights.from_arrays(arrays, architecture)
