"""The tokenizers that are regular expressions, in stock TensorFlow ops.

A saved model names its tokenizer, so these rules never change.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kimcnn_tf.text.characters import FIRST_JAMO, LAST_JAMO
from kimcnn_tf.text.texts import Limit, Text

_CLITICS = r"n't|'(?:s|ve|re|d|ll|m)"
# The scripts that are written without spaces between words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
# Every other character that separates words as a space does.
_BLANK = r"[^\P{Z} ]|\p{Cc}|[\x{200B}\x{FEFF}]"
# What a token's shape counts neither as a digit nor as a letter.
_UNCOUNTED = rf"\pM{chr(FIRST_JAMO)}-{chr(LAST_JAMO)}"
# The cleaning of Kim (2014): drop all other characters, then split off clitics and punctuation.
_KIM = [
    (r"[^A-Za-z0-9(),!?'`]", " "),
    (r"'s|'ve|n't|'re|'d|'ll", r" \0"),
    (r"[(),!?]", r" \0 "),
]

# Each tokenizer's replacements, after which spaces separate the tokens.
_RULES = {
    "words": [
        ("[’‘]", "'"),
        # A clitic, a punctuation mark, a symbol, or a character of a script without spaces.
        (rf"(?:{_CLITICS})\b|[\pP\pS{_UNSPACED}]\pM*", r" \0 "),
    ],
    # Each character with its marks is a token, and "▁" stands for the space between two words.
    "chars": [(" +", "▁"), ("^▁|▁$", ""), (r".\pM*", r"\0 ")],
    "kim2014": _KIM,
    "kim2014-cased": _KIM,
}


def tokenize(texts: tf.Tensor, name: str) -> tf.RaggedTensor:
    """Split texts into tokens. Invalid UTF-8 becomes U+FFFD.

    Args:
        texts: [texts], strings.
        name: The tokenizer's name.

    Returns:
        [texts, (tokens)], strings.
    """
    spaced = _insert_spaces(texts, name)
    indices, tokens, _ = tf.raw_ops.StringSplitV2(input=spaced, sep="")
    return tf.RaggedTensor.from_value_rowids(
        values=tokens,
        value_rowids=tf.cast(indices[:, 0], tf.int32),
        nrows=tf.size(spaced),
        validate=False,
    )


def split(texts: Sequence[Text], name: str, limit: Limit) -> list[list[str]]:
    """Return the tokens that `tokenize` gives and that the limit keeps, as Python strings.

    This runs only TensorFlow's string ops, which use the calling thread. The ops that gather the
    tokens in `tokenize` wait for a pool of threads, which a forked process does not have.
    """
    cut_texts = [limit.cut_bytes(text) for text in texts]
    rows = []
    for spaced in _insert_spaces(tf.constant(cut_texts, tf.string), name).numpy():
        tokens = spaced.split()
        if len(tokens) > limit.max_tokens:
            is_kept = limit.keeps(np.arange(len(tokens)), len(tokens))
            tokens = itertools.compress(tokens, is_kept)
        rows.append([token.decode() for token in tokens])
    return rows


def count_digits_and_letters(tokens: tf.Tensor | Sequence[str]) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the two counts of each token's shape, before they are capped. See `reading.py`.

    Like `split`, this runs only string ops.
    """
    digits = tf.strings.regex_replace(tokens, "[^0-9]+", "")
    letters = tf.strings.regex_replace(tokens, f"[0-9{_UNCOUNTED}]+", "")
    return tf.strings.length(digits), tf.strings.length(letters, unit="UTF8_CHAR")


def _insert_spaces(texts: tf.Tensor, name: str) -> tf.Tensor:
    """Clean the texts by the named tokenizer's rules, so that spaces separate their tokens."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")
    if not name.startswith("kim2014"):
        texts = tf.strings.regex_replace(texts, _BLANK, " ")  # first, as `lower` stops at a NUL
        texts = tf.strings.lower(texts, encoding="utf-8")
    for pattern, replacement in _RULES[name]:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    if name == "kim2014":
        texts = tf.strings.lower(texts)  # last, as in the author's code
    return texts
