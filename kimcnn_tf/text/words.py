"""The words that a text's ids stand for, as people see them.

A token stays whole although the model reads its pieces. In a script without spaces a token is a
whole clause, so there each piece counts as a word.
"""

import itertools
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.reading import AS_CORRECTED, AS_PIECES, AS_UNKNOWN, AS_UNSPACED
from kimcnn_tf.text.texts import Text
from kimcnn_tf.text.vocabulary import Encoder


@dataclass
class TextWords:
    """How one text was read. `analysis.explain.Explanation` describes the last three fields.

    Attributes:
        tokens: The text's words.
        token_of_id: For each of the text's ids, the position of its word.
    """

    tokens: list[str] = field(default_factory=list)
    token_of_id: list[int] = field(default_factory=list)
    corrected: dict[str, str] = field(default_factory=dict)
    pieces: dict[str, list[str]] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)


def words_of(encoder: Encoder, texts: Sequence[Text]) -> Iterator[TextWords]:
    """Yield the words of each text."""
    read = encoder.read(texts)
    tokens = read.tokens()
    ids = read.ids.values.tolist()
    bounds = read.ids.bounds.tolist()
    ways = read.ids.ways.tolist()
    limit = encoder.tokenizer.limit
    for first, end in itertools.pairwise(read.bounds.tolist()):
        words = TextWords()
        for i in range(first, end):
            _add_token(words, tokens[i], ids[bounds[i] : bounds[i + 1]], ways[i], encoder)
        words.unknown = list(dict.fromkeys(words.unknown))
        num_ids = len(words.token_of_id)
        if num_ids > limit.max_tokens:
            is_kept = limit.keeps(np.arange(num_ids), num_ids)
            kept, positions = np.unique(np.array(words.token_of_id)[is_kept], return_inverse=True)
            words.tokens = [words.tokens[i] for i in kept]
            words.token_of_id = positions.tolist()
        yield words


def count_words(encoder: Encoder, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
    """Return each text's number of words, and how many of them the vocabulary lacks whole."""
    read = encoder.read(texts)
    ids = read.ids
    is_unspaced = ids.ways == AS_UNSPACED
    num_words = np.where(is_unspaced, np.diff(ids.bounds), 1)
    is_lacking = np.isin(ids.ways, (AS_PIECES, AS_UNKNOWN))
    num_lacking = np.where(is_unspaced, _sums(ids.values == UNKNOWN, ids.bounds), is_lacking)
    return _sums(num_words, read.bounds), _sums(num_lacking, read.bounds)


def _sums(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the sum of the values between each two bounds."""
    return np.diff(np.append(0, np.cumsum(values))[bounds])


def _add_token(words: TextWords, token: str, ids: list[int], way: int, encoder: Encoder) -> None:
    """Append a token to a text's words, given its ids and the way in which it was read."""
    if way == AS_UNSPACED:
        for piece, word_id in zip(_cut(token, ids, encoder), ids, strict=True):
            _add_token(words, piece, [word_id], AS_PIECES, encoder)
        return
    words.token_of_id += [len(words.tokens)] * len(ids)
    words.tokens.append(token)
    if way == AS_CORRECTED:
        words.corrected[token] = encoder.words[ids[0]]
    elif max(ids) == UNKNOWN:
        words.unknown.append(token)
    elif len(ids) > 1:
        words.pieces[token] = _cut(token, ids, encoder)


def _cut(token: str, ids: list[int], encoder: Encoder) -> list[str]:
    """Return the part of a token that each of its ids stands for."""
    table = encoder.tokenizer.characters
    assert table
    letters = table.letters(token)
    pieces = (encoder.words[i] for i in ids)
    # The unknown word and a digit's name, which hold a space, stand for one letter.
    lengths = (1 if " " in piece else len(table.letters(piece)) for piece in pieces)
    spans = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [unicodedata.normalize("NFC", "".join(letters[start:end])) for start, end in spans]
