"""Raw texts, as strings or as UTF-8, in batches of bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Text = str | bytes
Item = TypeVar("Item")

CHUNK_TEXTS, CHUNK_SIZE = 512, 200_000


def to_bytes(text: Text) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "replace")


def cut(text: Text, max_bytes: int) -> bytes:
    return to_bytes(text[:max_bytes])[:max_bytes]


def chunks(texts: Iterable[Item], length: Callable[[Any], int] = len) -> Iterator[list[Item]]:
    chunk: list[Item] = []
    size = 0
    for text in texts:
        chunk.append(text)
        size += length(text)
        if len(chunk) == CHUNK_TEXTS or size >= CHUNK_SIZE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
