"""Raw texts, which are strings or UTF-8 bytes: how much of each is read, and chunks of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

Text = str | bytes
Item = TypeVar("Item")

CHUNK_TEXTS = 512  # a chunk ends at this many texts
CHUNK_SIZE = 200_000  # or at this many characters or bytes, so that long texts make short chunks
MAX_CHARACTER_BYTES = 4  # in UTF-8
BYTES_PER_TOKEN = 20  # far more than real tokens take, so that the first cut only bounds the work


class TextRow(NamedTuple):
    """One text of a file, with the line on which its row starts, or its number in a folder."""

    line: int
    text: str
    others: dict[str, Any]  # the other columns by name, if they are kept
    parts: tuple[tuple[str, str], ...] = ()  # the name and text of each of several text columns


@dataclass(frozen=True)
class Limit:
    """The part of a long text that is read. It is cut first by bytes, and then by tokens.

    Attributes:
        max_tokens: The number of tokens to keep.
        keeps_end: Whether half of them come from the text's end. If not, all come from its start.
    """

    max_tokens: int
    keeps_end: bool

    @functools.cached_property
    def max_bytes(self) -> int:
        """The number of UTF-8 bytes to keep."""
        return self.max_tokens * BYTES_PER_TOKEN

    @property
    def num_last(self) -> int:
        """The number of the kept tokens that come from a long text's end."""
        return self.max_tokens // 2 if self.keeps_end else 0

    def cut_bytes(self, text: Text) -> bytes:
        """Return the kept bytes in UTF-8, with a space between the start and the end."""
        if len(text) * MAX_CHARACTER_BYTES <= self.max_bytes:
            return to_bytes(text)
        # A character takes at least one byte, so a very long string need not all be encoded.
        start = to_bytes(text[: self.max_bytes + 1])
        if len(start) <= self.max_bytes or not self.keeps_end:
            return start[: self.max_bytes]
        half = self.max_bytes // 2
        end = to_bytes(text[-half:])
        return start[:half] + b" " + end[-half:]

    def keeps(self, positions: Any, lengths: Any) -> Any:
        """Return whether each token is kept, identically in Python, in NumPy and in TensorFlow.

        Args:
            positions: Each token's position in its text.
            lengths: The number of tokens in each token's text.
        """
        num_first = self.max_tokens - self.num_last
        return (positions < num_first) | (positions >= lengths - self.num_last)


NO_LIMIT = Limit(max_tokens=2**56, keeps_end=False)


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
