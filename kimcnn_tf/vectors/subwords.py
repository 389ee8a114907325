"""Splitting words into a transformer's subword pieces."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

import tokenizers

from kimcnn_tf.errors import KimCNNError

REPLACEMENT_CHARACTER = "\ufffd"  # what some of a character's bytes decode to


class SubwordTokenizer:
    """A pretrained model's own tokenizer, applied to single words.

    Attributes:
        num_pieces: The size of its vocabulary.
        special_ids: The ids of its added tokens, such as [UNK] and [CLS].
        piece_text: Returns the text of the piece with an id, without surrounding space.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower type
            raise KimCNNError(f"{path} is damaged ({error}). Download it again.") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.num_pieces = self._tokenizer.get_vocab_size()
        self.special_ids = set(self._tokenizer.get_added_tokens_decoder())
        self.piece_text = functools.cache(self._decode)

    def split(self, words: Iterable[str]) -> list[list[int]]:
        """Return each word's piece ids, or an empty list if any of its pieces is unknown."""
        texts = [_as_in_running_text(word) for word in words]
        splits = []
        for encoding in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False):
            if self.special_ids.isdisjoint(encoding.ids):
                # A piece that is only the space before the word says nothing about it.
                splits.append([i for i in encoding.ids if self.piece_text(i)])
            else:
                splits.append([])
        return splits

    def split_in_best_case(self, words: Sequence[str]) -> list[list[int]]:
        """Split each word, preferring a letter case in which it is a single piece.

        Our words are in lower case, but a cased model may know only "Paris" or "DVD" whole.
        """
        as_written = self.split(words)
        capitalized = self.split(word.capitalize() for word in words)
        upper_case = self.split(word.upper() for word in words)
        best = []
        for plain, title, upper in zip(as_written, capitalized, upper_case, strict=True):
            single_pieces = (ids for ids in (plain, title, upper) if len(ids) == 1)
            best.append(next(single_pieces, plain))
        return best

    def splits_a_character(self, piece_ids: list[int]) -> bool:
        """Return whether any of the pieces holds only some of a character's bytes."""
        return any(REPLACEMENT_CHARACTER in self.piece_text(i) for i in piece_ids)

    def _decode(self, piece_id: int) -> str:
        return self._tokenizer.decode([piece_id]).strip()


def _as_in_running_text(word: str) -> str:
    """Put a space before a word, unless it is a clitic such as 's, which follows directly."""
    if word.startswith("'"):
        return word
    return f" {word}"
