"""Vectors of whole words from a transformer, for a model that does not split words into pieces.

A word's vector is the sum of its pieces' rows. "Script" here means a writing system, such as Hangul
or Cyrillic.
"""

import unicodedata
from collections import Counter
from typing import NamedTuple

from kimcnn_tf.pretrained.embedding_table import (
    TOKENIZER_FILE,
    SubwordTokenizer,
    cached,
    load_table,
    sum_pieces,
)
from kimcnn_tf.pretrained.hub import Repository
from kimcnn_tf.pretrained.request import Pretrained, VectorRequest

MIN_SCRIPT_PIECES = 200  # a model knows a script if it has this many pieces of several letters
MIN_SCRIPT_WORDS = 100  # a script's characters are words if the data has this many of them alone


class _KnownWords(NamedTuple):
    """What depends on the model alone, and not on the data. It is cached on disk."""

    whole_words: dict[str, list[int]]  # the ids of words that are one piece, roughly by frequency
    known_scripts: list[str]


def hub_vectors(source: str, request: VectorRequest) -> Pretrained:
    """Build vectors for the requested words and for the model's most frequent ones."""
    repository = Repository.open(source)
    tokenizer = SubwordTokenizer(repository.file(TOKENIZER_FILE))
    table = load_table(repository, tokenizer, request.dimensions)
    known = _KnownWords(*cached(repository, "words", lambda: _known_words(tokenizer)))
    frequent = _frequent_words(known, request)
    words = list(dict.fromkeys([*frequent, *request.words]))
    # The token "işik" must find the whole word "ışık". A word that is spelt as the token wins.
    respelt = {request.spell(word): ids for word, ids in known.whole_words.items()}
    known = known._replace(whole_words=respelt | known.whole_words)
    piece_ids = _split_words(words, tokenizer, known)
    vectors = dict(zip(piece_ids, sum_pieces(list(piece_ids.values()), table), strict=True))
    return Pretrained(
        source=source,
        revision=repository.revision,
        vectors=vectors,
        frequent=[word for word in frequent if word in vectors],
        listed={word for word, ids in piece_ids.items() if len(ids) == 1 or word in respelt},
    )


def _frequent_words(known: _KnownWords, request: VectorRequest) -> list[str]:
    """Return the model's first `request.reserve` whole words.

    Some vocabularies open with every character of every script. A character beyond ASCII is kept
    only if the data uses that script's characters as words, as Chinese does.
    """
    num_characters = Counter(_script(word) for word in request.words if len(word) == 1)
    frequent = []
    for word in dict.fromkeys(map(request.spell, known.whole_words)):
        if len(word) > 1 or word.isascii() or num_characters[_script(word)] >= MIN_SCRIPT_WORDS:
            frequent.append(word)
    return frequent[: request.reserve]


def _split_words(
    words: list[str], tokenizer: SubwordTokenizer, known: _KnownWords
) -> dict[str, list[int]]:
    """Return the piece ids of each word whose pieces carry meaning.

    Outside its languages a model spells letter by letter, or byte by byte. The sum of such pieces
    means nothing, so those words are left out.
    """
    whole_words = known.whole_words
    piece_ids = {word: whole_words[word] for word in words if word in whole_words}
    others = [word for word in words if word not in whole_words]
    for word, ids in zip(others, tokenizer.split_in_best_case(others), strict=True):
        if not ids:
            continue
        in_known_script = word.isascii() or (
            _script(word) in known.known_scripts and not tokenizer.splits_a_character(ids)
        )
        has_long_pieces = len(ids) <= (len(word) + 1) // 2  # two letters a piece, or more
        if in_known_script or has_long_pieces:
            piece_ids[word] = ids
    return piece_ids


def _script(word: str) -> str:
    """Return the script of the word's last character beyond ASCII, or "" if it has none.

    That is the first word of the character's Unicode name, so LATIN means accented letters.
    """
    for character in reversed(word):
        if not character.isascii():
            script, _, _ = unicodedata.name(character, "").partition(" ")
            return script
    return ""


def _known_words(tokenizer: SubwordTokenizer) -> _KnownWords:
    """Find the words and the scripts that the model knows."""
    pieces = [tokenizer.piece_text(i) for i in range(tokenizer.num_pieces)]
    alphabetic = [piece for piece in pieces if _is_alphabetic(piece)]
    num_pieces = Counter(_script(piece) for piece in alphabetic if len(piece) > 1)
    known_scripts = [script for script, count in num_pieces.items() if count >= MIN_SCRIPT_PIECES]
    return _KnownWords(_whole_words(alphabetic, tokenizer), known_scripts)


def _is_alphabetic(text: str) -> bool:
    """Return whether the text is letters and combining marks, such as Hindi's vowel signs."""
    return bool(text) and all(unicodedata.category(c).startswith(("L", "M")) for c in text)


def _whole_words(pieces: list[str], tokenizer: SubwordTokenizer) -> dict[str, list[int]]:
    """Return the pieces that can stand alone as a word, in lower case, with their ids."""
    splits = zip(pieces, tokenizer.split(pieces), strict=True)
    words = [piece.lower() for piece, ids in splits if len(ids) == 1]
    best_splits = zip(words, tokenizer.split_in_best_case(words), strict=True)
    return {word: ids for word, ids in best_splits if ids}
