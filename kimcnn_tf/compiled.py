"""The decorator that compiles the package's inner loops with Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable)


def compiled(function: Function) -> Function:
    """Compile a function on its first call, and cache the machine code for later processes.

    The compiled function releases the GIL and starts no thread. It checks no index, so its caller
    must check any array that comes from a file.

    Numba's cache notices a change only in the function's own file. After you change a constant or
    a function that it imports, delete `__pycache__`.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",  # a division is not checked for zero
        # "reassoc" lets a sum run in vector registers, and "contract" fuses its products.
        "fastmath": {"reassoc", "contract"},
    }
    try:
        return cast(Function, numba.njit(function, cache=True, **options))
    except RuntimeError:  # neither the install nor the user's cache folder can be written to
        return cast(Function, numba.njit(function, **options))
