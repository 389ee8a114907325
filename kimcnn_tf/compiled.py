"""How the runtime's loops are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable)


def compiled(function: Function) -> Function:
    """Machine code that releases the GIL, starts no thread, and is kept for the next process.

    Numba notices a change only in a function's own file. After changing a constant or a function
    that one takes from elsewhere, delete `__pycache__`.
    """
    # "reassoc" lets a sum run in vector registers, and "contract" fuses its products.
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract"},
    }
    try:
        return cast(Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # neither the install nor the user's cache folder can be written to
        return cast(Function, numba.njit(function, **options))
