"""Read from a pipe without blocking on a writer that is waiting for our answer."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class _EndOfItems:
    """The reading thread's last message, with the error that stopped it, if one did."""

    error: BaseException | None = None


def batches_as_they_arrive(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield the items in lists of up to `size`, as they arrive.

    A thread reads the items, so that none waits for later ones. An error
    in reading is raised after the items that came before it.
    """
    arrived: queue.Queue[Any] = queue.Queue(size)

    def read() -> None:
        try:
            for item in items:
                arrived.put(item)
            arrived.put(_EndOfItems())
        except BaseException as error:
            arrived.put(_EndOfItems(error=error))

    threading.Thread(target=read, daemon=True).start()
    burst = _next_burst(arrived, size)
    while not isinstance(burst[-1], _EndOfItems):
        yield burst
        burst = _next_burst(arrived, size)
    end = burst.pop()
    if burst:
        yield burst
    if end.error:
        raise end.error


def _next_burst(arrived: queue.Queue[Any], size: int) -> list[Any]:
    """Wait for one item, and return it with those that have arrived since."""
    burst = [arrived.get()]
    with contextlib.suppress(queue.Empty):
        while len(burst) < size and not isinstance(burst[-1], _EndOfItems):
            burst.append(arrived.get_nowait())
    return burst
