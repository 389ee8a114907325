"""A word's 64-bit key, by which the runtime and the graph both look it up.

The key is the sum of `scramble(character) * PLACES[place]`, wrapping around. A mark shares the
place of its letter, so the order of the marks on one letter does not matter. That order is the
only thing in which composed and decomposed spellings still differ once they are folded.
"""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

_ODD = np.frombuffer(hashlib.shake_128(b"kimcnn").digest(8 * 258), "<i8") | 1
PLACES = _ODD[:256]  # a longer word goes round again
_FIRST, _SECOND = int(_ODD[-2]), int(_ODD[-1])


def scramble(codes: Any) -> Any:
    """Of int64, in operators that Numba and TensorFlow share."""
    mixed = codes * _FIRST
    return (mixed + mixed // 2**29) * _SECOND
