"""Convert between `Weights` and the named arrays that a version folder stores."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from kimcnn_tf.config import Architecture
from kimcnn_tf.store.model import Weights, weight_names

SCALE_SUFFIX = "/scale"  # added to the name of an int8 array, this names its scales
_INT8_MAX = np.float32(127)


def pack(weights: Weights, architecture: Architecture, quantize: bool) -> dict[str, np.ndarray]:
    """Return the weights by their Keras names.

    With `quantize`, the embeddings and the convolutions' kernels are rounded to int8, and each
    gets an array of float32 scales. The other weights are small, and stay in float32.
    """
    arrays = dict(zip(weight_names(architecture), weights.arrays, strict=True))
    if not quantize:
        return arrays
    for name, array in list(arrays.items()):
        is_convolution_kernel = array.ndim == 4
        if name.endswith("/embeddings") or is_convolution_kernel:
            # Axis 1 runs along a word's vector, both in an embedding and in a kernel.
            scales = np.abs(array).max(axis=1, keepdims=True) / _INT8_MAX
            divisors = np.where(scales == 0, 1, scales)
            arrays[name] = np.round(array / divisors).astype(np.int8)
            arrays[name + SCALE_SUFFIX] = scales
    return arrays


def unpack(stored: Mapping[str, np.ndarray], architecture: Architecture) -> Weights:
    """Return the float32 weights of arrays that `pack` made."""
    arrays = []
    for name in weight_names(architecture):
        array = stored[name]
        if name + SCALE_SUFFIX in stored:
            array = array * stored[name + SCALE_SUFFIX]
        arrays.append(array)
    return Weights.from_arrays(arrays, architecture)
