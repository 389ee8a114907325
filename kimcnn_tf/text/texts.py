"""Raw texts, as strings or as UTF-8, in batches of bounded size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

Text = str | bytes
AnyText = TypeVar("AnyText", bound=Text)

CHUNK_TEXTS, CHUNK_SIZE = 512, 200_000


def to_bytes(text: Text) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "replace")


def cut(text: Text, max_bytes: int) -> bytes:
    return to_bytes(text[:max_bytes])[:max_bytes]


def chunks(texts: Iterable[AnyText]) -> Iterator[list[AnyText]]:
    chunk: list[AnyText] = []
    size = 0
    for text in texts:
        chunk.append(text)
        size += len(text)
        if len(chunk) == CHUNK_TEXTS or size >= CHUNK_SIZE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
