"""Letting a command go on when nobody reads its standard output or standard error any more."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, Literal, TextIO


def discard_writes(descriptor: int) -> None:
    """Send all that is written to a file descriptor from now on to the null device."""
    null_device = os.open(os.devnull, os.O_WRONLY)
    if null_device != descriptor:  # a closed descriptor may be the one that was just given out
        os.dup2(null_device, descriptor)
        os.close(null_device)


def open_missing_streams() -> None:
    """Give the null device to a process that was started without an output stream, as by `>&-`."""
    for descriptor, name in enumerate(("stdout", "stderr"), start=1):
        if getattr(sys, name) is None:
            discard_writes(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w", errors="replace", closefd=False))


@contextlib.contextmanager
def surviving_broken_pipe(name: Literal["stdout", "stderr"]) -> Iterator[None]:
    """Run the block to its end even if a reader such as `head` closes this stream of `sys`."""
    original = getattr(sys, name)
    tolerant = _TolerantStream(original)
    setattr(sys, name, tolerant)
    try:
        yield
    finally:
        setattr(sys, name, original)
        tolerant.flush()


class _TolerantStream:
    """A text stream that discards what is written to it once its pipe is broken."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except BrokenPipeError:
            discard_writes(self._stream.fileno())
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            discard_writes(self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
