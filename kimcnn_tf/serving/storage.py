"""The weights as a version folder stores them: once each, in float32 or in int8."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from kimcnn_tf.model.trained import Weights

_FROZEN, _TRAINED = "frozen/embeddings", "trained/embeddings"
_SCALE = "/scale"


def is_folded(name: str) -> bool:
    """Whether serving needs this weight only to make its tables. These are the large ones."""
    return name.endswith("/embeddings") or (name.startswith("conv_") and name.endswith("/kernel"))


def pack(weights: Weights, quantize: bool) -> Weights:
    stored = dict(weights)
    if _FROZEN in stored and _TRAINED in stored:
        # The words that training never saw come last, and are the same in both channels.
        moved = np.flatnonzero((stored[_TRAINED] != stored[_FROZEN]).any(axis=1))
        stored[_TRAINED] = stored[_TRAINED][: moved.max(initial=0) + 1]
    for name in filter(is_folded, weights) if quantize else ():
        # Axis 1 runs along a word's vector, in an embedding and in a kernel.
        scale = np.abs(stored[name]).max(axis=1, keepdims=True) / np.float32(127)
        stored[name] = np.round(stored[name] / np.where(scale, scale, 1)).astype(np.int8)
        stored[name + _SCALE] = scale
    return stored


def unpack(stored: Mapping[str, Any]) -> dict[str, tf.Tensor]:
    """In TensorFlow ops, because a server runs this as it loads the model."""
    weights = {k: tf.cast(v, tf.float32) for k, v in stored.items() if not k.endswith(_SCALE)}
    for name in weights:
        if name + _SCALE in stored:
            weights[name] *= stored[name + _SCALE]
    if _FROZEN in weights and _TRAINED in weights:
        unmoved = weights[_FROZEN][weights[_TRAINED].shape[0] :]
        weights[_TRAINED] = tf.concat([weights[_TRAINED], unmoved], 0)
    return weights
