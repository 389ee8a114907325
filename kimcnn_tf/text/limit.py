"""How much of a long text is read. It is cut twice: first by bytes, and then by tokens."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kimcnn_tf.text.texts import Text, to_bytes

BYTES_PER_TOKEN = 20  # far more than real tokens take, so that the first cut only bounds the work


@dataclass(frozen=True)
class Limit:
    """The part of a long text that is read.

    Attributes:
        max_tokens: The number of tokens to keep.
        keeps_end: Whether half of them come from the text's end. If not, all come from its start.
    """

    max_tokens: int
    keeps_end: bool

    @property
    def max_bytes(self) -> int:
        """The number of UTF-8 bytes to keep."""
        return self.max_tokens * BYTES_PER_TOKEN

    def cut_bytes(self, text: Text) -> bytes:
        """Return the kept bytes in UTF-8, with a space between the start and the end."""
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
        num_last = self.max_tokens // 2 if self.keeps_end else 0
        num_first = self.max_tokens - num_last
        return (positions < num_first) | (positions >= lengths - num_last)
