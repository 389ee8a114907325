"""NumPy arrays that TensorFlow takes over from `tf.numpy_function` without a copy."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64  # TensorFlow copies an array whose address is not a multiple of this


def aligned_empty(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return an uninitialized array whose address is a multiple of `ALIGNMENT`."""
    num_bytes = np.dtype(dtype).itemsize * math.prod(shape)
    memory = np.empty(num_bytes + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + num_bytes].view(dtype).reshape(shape)
