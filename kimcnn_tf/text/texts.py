"""Raw texts, which are strings or UTF-8 bytes, and chunks of them that bound the memory in use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

Text = str | bytes
Item = TypeVar("Item")

CHUNK_TEXTS = 512  # a chunk ends at this many texts
CHUNK_SIZE = 200_000  # or at this many characters or bytes, so that long texts make short chunks


class TextRow(NamedTuple):
    """One text of a file, with the line on which its row starts, or its number in a folder."""

    line: int
    text: str
    others: dict[str, Any]  # the other columns by name, if they are kept


def to_bytes(text: Text) -> bytes:
    """Return the text in UTF-8. A lone surrogate, which UTF-8 cannot hold, becomes "?"."""
    if isinstance(text, bytes):
        return text
    return text.encode("utf-8", "replace")


def without_surrogates(text: str) -> str:
    """Return a string that UTF-8 can hold, with "?" for each lone surrogate, such as a cut emoji.

    A pair of surrogates, as escapes spell an emoji, becomes the character that it stands for.
    """
    if text.isascii():
        return text
    paired = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return to_bytes(paired).decode()


def chunks(texts: Iterable[Item], length: Callable[[Any], int] = len) -> Iterator[list[Item]]:
    """Yield the texts in order, in lists that end at CHUNK_TEXTS texts or a size of CHUNK_SIZE.

    Args:
        texts: Texts, or items that each hold a text.
        length: Returns the length of an item's text.
    """
    chunk: list[Item] = []
    size = 0
    for text in texts:
        chunk.append(text)
        size += length(text)
        if len(chunk) == CHUNK_TEXTS or size >= CHUNK_SIZE:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk
