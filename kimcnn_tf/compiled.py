"""Compile the package's inner loops with Numba, and cache their machine code safely.

Numba's cache notices a change only in a function's own file, although the machine code also holds
the constants and functions that it imports. It takes no lock, so its index can come to name another
signature's code, and it trusts a damaged file. Here each piece of code is cached under a name that
covers all that decides it, and with a checksum. Whatever is in doubt is compiled again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import platform
import sys
import types
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba.extending
import numpy as np
from llvmlite import ir
from numba.experimental import structref

from kimcnn_tf import __version__

Function = TypeVar("Function", bound=Callable)

PACKAGE = Path(__file__).parent
# The files from which compiled code may import a constant or a function. A test checks the list.
COMPILED_SOURCES = ("compiled.py", "config.py", "runtime/*.py", "text/*.py")
CACHE_LINE_BYTES = 64  # what one prefetch loads
_OPTIONS: Any = {
    "error_model": "numpy",  # a division is not checked for zero
    # "reassoc" lets a sum run in vector registers, and "contract" fuses its products.
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
    "forceinline": True,  # so that Numba can drop the counting of references to the arguments
}


def compiled(function: Function, **options: Any) -> Function:
    """Compile a function at its first call with each type of arguments.

    Compiled code can call it too. It releases the GIL and starts no thread. It checks no index, so
    its caller must check any array that comes from a file. `options` are further ones of Numba's.
    """
    by_types: dict[Hashable, Callable] = {}

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if keywords:
            arguments = inspect.signature(function).bind(*arguments, **keywords).args
        key = _describe_type(arguments)
        if key not in by_types:
            by_types[key] = specialize(function, *arguments)
        return by_types[key](*arguments)

    # Compiled callers see a dispatcher. Unlike an overload, it is compiled once for all of them.
    options |= _OPTIONS | {"no_cpython_wrapper": True}
    dispatcher = numba.njit(function, **options)
    vars(call).update(dispatcher=dispatcher, _numba_type_=numba.typeof(dispatcher))
    return cast(Function, call)


def compiled_part(function: Function) -> Function:
    """Compile a function that only compiled code calls, and that makes no array.

    Numba then counts no references in it. In code with many branches it cannot drop that counting
    by itself, which takes longer than reading a word does.
    """
    return compiled(function, _nrt=False)


def inlined(function: Function) -> Function:
    """Compile a short function that calls long ones as a part of each compiled caller.

    Numba otherwise optimizes all the code below each level of calls anew, which takes a second.
    """
    return cast(Function, numba.njit(function, inline="always", **_OPTIONS))


def specialize(function: Function, *examples: Any) -> Function:
    """Compile a function now, for arguments of exactly the examples' types.

    The result does not check its arguments' types, since that takes longer than a short text does.
    Returning an array is slow too, so the functions of a prediction fill the caller's arrays.
    """
    return _load_or_compile(inspect.unwrap(function), tuple(map(numba.typeof, examples)))


def read_only(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return a contiguous, read-only view. Numba would compile anew for any other kind of array."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@numba.extending.intrinsic
def prefetch(_typing_context: Any, address: Any) -> tuple[Any, Callable]:
    """Ask the processor to start loading an address, so that a later read need not wait for it.

    Compiled code calls this as `prefetch(address)`. Numba supplies the first argument.
    """

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()))

    return numba.void(address), generate_code


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Add LLVM's prefetch instruction to the code that is being built."""
    pointer_type = ir.IntType(8).as_pointer()
    int32 = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [pointer_type, int32, int32, int32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer_type], function_type)
    address = builder.bitcast(pointer, pointer_type)
    for_reading = int32(0)
    into_second_level_cache = int32(2)
    as_data = int32(1)
    builder.call(function, [address, for_reading, into_second_level_cache, as_data])


def _describe_type(value: Any) -> Any:
    """Return what decides `numba.typeof(value)`, in far less time than that takes."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    if isinstance(value, tuple):
        return type(value), *map(_describe_type, value)
    return type(value)


@functools.cache
def _load_or_compile(function: Any, signature: tuple) -> Any:
    """Return the machine code for one signature, from the cache if that is intact."""
    # Numba names its files after the function.
    name = f"{function.__name__}_{_digest(repr((function.__qualname__, signature, _target())))}"
    renamed = types.FunctionType(
        function.__code__, function.__globals__, closure=function.__closure__
    )
    renamed.__qualname__ = f"{name}_{_sources_digest()}"
    # Numba raises RuntimeError if it finds no folder that can be written to.
    with contextlib.suppress(RuntimeError, OSError):
        dispatcher: Any = numba.njit(renamed, nogil=True, cache=True, **_OPTIONS)
        folder = Path(dispatcher.stats.cache_path)
        checksum_path = folder / f"{name}.checksum"
        if not checksum_path.exists() or checksum_path.read_bytes() != _checksum(folder, name):
            for path in folder.glob(f"*{name}*.nb?"):  # damaged, or made from other sources
                path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # a full disk loses the file, but not the code
            dispatcher.compile(signature)
            if dispatcher.stats.cache_misses:
                checksum_path.write_bytes(_checksum(folder, name))
        return dispatcher.compile(signature)
    return numba.njit(renamed, nogil=True, **_OPTIONS).compile(signature)


def _checksum(folder: Path, name: str) -> bytes:
    """Return a hash of the sources, and of Numba's index and code for one name."""
    contents = [path.read_bytes() for path in sorted(folder.glob(f"*{name}*.nb?"))]
    return hashlib.sha256(_sources_digest().encode() + b"".join(contents)).digest()


@functools.cache
def _target() -> str:
    """Describe the versions of Python and Numba, and the processor that Numba compiles for."""
    config: Any = numba.config
    name = config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    features = config.CPU_FEATURES
    if features is None:
        with contextlib.suppress(RuntimeError):  # LLVM cannot list them on every system
            features = llvmlite.binding.get_host_cpu_features().flatten()
    return f"{sys.version} {numba.__version__} {platform.machine()} {name} {features}"


@functools.cache
def _sources_digest() -> str:
    """Return a hash of the release's number and of all of `COMPILED_SOURCES`."""
    paths = [path for pattern in COMPILED_SOURCES for path in sorted(PACKAGE.glob(pattern))]
    return _digest(__version__ + "".join(path.read_text("utf-8") for path in paths))


def _digest(text: str) -> str:
    """Return a hash that is short enough for a file's name."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@structref.register
class _BoxType(numba.types.StructRef):
    """Numba's type of a `Box`."""


class Box(structref.StructRefProxy):
    """Keeps a `value` in Numba's own form, so that no call converts its arrays. Use `box`."""

    value: Any


structref.define_proxy(Box, _BoxType, ["value"])


@compiled
def box(value: Any) -> Box:
    """Put a value in a `Box`. Unlike a call of `Box` from Python, this is cached."""
    return Box(value)
