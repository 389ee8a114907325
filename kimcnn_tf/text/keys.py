"""The 64-bit hash of a word, called its key, by which the runtime and the SavedModel look it up.

    key = sum(hash_code_points(character) * POSITION_FACTORS[position])     # modulo 2**64

A mark shares the position of its letter, so the order of the marks on one letter does not matter.
That order is the only thing in which composed and decomposed spellings still differ once they
are normalized.
"""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

_NUM_POSITIONS = 256  # a longer word uses the factors again from the start
# Fixed pseudo-random int64 numbers. They are odd, so that multiplying by one loses no bits.
_RANDOM_BYTES = hashlib.shake_128(b"kimcnn").digest(8 * (_NUM_POSITIONS + 2))
_ODD_NUMBERS = np.frombuffer(_RANDOM_BYTES, "<i8") | 1

POSITION_FACTORS = _ODD_NUMBERS[:_NUM_POSITIONS]
_FIRST_MULTIPLIER = int(_ODD_NUMBERS[_NUM_POSITIONS])
_SECOND_MULTIPLIER = int(_ODD_NUMBERS[_NUM_POSITIONS + 1])


def hash_code_points(codes: Any) -> Any:
    """Hash int64 code points identically in NumPy, in Numba and in TensorFlow."""
    mixed = codes * _FIRST_MULTIPLIER
    high_bits = mixed // 2**29  # a right shift, in an operator that all three have
    return (mixed + high_bits) * _SECOND_MULTIPLIER
