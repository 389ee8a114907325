"""Read from a pipe without blocking on a writer that is waiting for our answer."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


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
            arrived.put(StopIteration())
        except BaseException as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    burst: list[Item] = []
    while not isinstance(item := arrived.get(), BaseException):
        burst.append(item)
        if len(burst) == size or arrived.empty():
            yield burst
            burst = []
    if burst:
        yield burst
    if not isinstance(item, StopIteration):
        raise item
