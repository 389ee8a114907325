"""Read from a pipe without blocking on a writer that is waiting for our answer."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

Item = TypeVar("Item")
PEEK_SECONDS = 0.25  # how long a pipe gets to fill a sample


@dataclass(frozen=True)
class _EndOfItems:
    """The reading thread's last message, with the error that stopped it, if one did."""

    error: BaseException | None = None


def batches_as_they_arrive(
    items: Iterable[Item], size: int, seconds: float = 0
) -> Iterator[list[Item]]:
    """Yield the items in lists of up to `size`, as they arrive.

    A thread reads the items, so that none waits longer than `seconds` for later ones. An error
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
    burst = _next_burst(arrived, size, seconds)
    while not isinstance(burst[-1], _EndOfItems):
        yield burst
        burst = _next_burst(arrived, size, seconds)
    end = burst.pop()
    if burst:
        yield burst
    if end.error:
        raise end.error


def _next_burst(arrived: queue.Queue[Any], size: int, seconds: float) -> list[Any]:
    """Wait for one item, and return it with those that follow within `seconds`."""
    burst = [arrived.get()]
    deadline = time.monotonic() + seconds
    with contextlib.suppress(queue.Empty):
        while len(burst) < size and not isinstance(burst[-1], _EndOfItems):
            seconds_left = max(deadline - time.monotonic(), 0)
            burst.append(arrived.get(timeout=seconds_left))
    return burst


def peek(items: Iterator[Item], size: int) -> tuple[list[Item], Iterator[Item]]:
    """Return the first `size` items, and an iterator over all the items, those included."""
    sample = list(itertools.islice(items, size))
    return sample, itertools.chain(sample, items)


def peek_pipe(items: Iterator[Item], size: int) -> tuple[list[Item], Iterator[Item]]:
    """Do as `peek`, but sample only the first item if the writer pauses before `size` items."""
    end_of_sample: Any = object()
    marked_sample = itertools.chain(itertools.islice(items, size), [end_of_sample])
    arriving = batches_as_they_arrive(marked_sample, size + 1, PEEK_SECONDS)
    first_burst = next(arriving)
    is_complete = first_burst[-1] is end_of_sample
    sample = first_burst[:-1] if is_complete else first_burst[:1]

    read_by_thread = itertools.chain(first_burst, itertools.chain.from_iterable(arriving))
    unmarked = (item for item in read_by_thread if item is not end_of_sample)
    return sample, itertools.chain(unmarked, items)
