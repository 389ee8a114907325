"""Reading from a writer that may be waiting for an answer."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")
PATIENCE = 0.25  # seconds that a pipe gets to fill a sample


class _End:
    def __init__(self, error: BaseException | None = None) -> None:
        self.error = error


def bursts(items: Iterable[Item], size: int, seconds: float = 0) -> Iterator[list[Item]]:
    """The items in lists of up to `size`. No item waits longer than `seconds` for later ones."""
    arrived: queue.Queue[Any] = queue.Queue(size)

    def read() -> None:
        try:
            for item in items:
                arrived.put(item)
            arrived.put(_End())
        except BaseException as error:
            arrived.put(_End(error))

    threading.Thread(target=read, daemon=True).start()
    while True:
        burst = [arrived.get()]
        deadline = time.monotonic() + seconds
        with contextlib.suppress(queue.Empty):
            while len(burst) < size and not isinstance(burst[-1], _End):
                burst.append(arrived.get(timeout=max(deadline - time.monotonic(), 0)))
        end = burst.pop() if isinstance(burst[-1], _End) else None
        if burst:
            yield burst
        if end and end.error:
            raise end.error
        if end:
            return


def sampled(
    items: Iterator[Item], size: int, live: bool = False
) -> tuple[list[Item], Iterator[Item]]:
    """The first `size` items, and all of them. If `live` and the writer pauses, only the first."""
    if not live:
        sample = list(itertools.islice(items, size))
        return sample, itertools.chain(sample, items)
    marked: Iterator[Any] = itertools.chain(itertools.islice(items, size), [None])
    arriving = bursts(marked, size + 1, PATIENCE)
    first = next(arriving)
    rest = itertools.chain(first, itertools.chain.from_iterable(arriving))
    return first[:-1] if first[-1] is None else first[:1], itertools.chain(
        filter(None, rest), items
    )
