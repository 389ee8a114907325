"""The processor's prefetch instruction, for compiled loops that read a large table at random."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba.extending
from llvmlite import ir

CACHE_LINE_BYTES = 64  # what one prefetch loads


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
