"""The tokenizers that are regular expressions, in stock TensorFlow ops.

A saved model names its tokenizer, so these rules never change.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

_CLITICS = r"n't|'(?:s|ve|re|d|ll|m)"
# The scripts that are written without spaces between words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
# Every other character that separates words as a space does.
_BLANK = r"[^\P{Z} ]|\p{Cc}|[\x{200B}\x{FEFF}]"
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


def tokenize(texts: tf.Tensor, name: str, max_tokens: int) -> tf.RaggedTensor:
    """Split texts into tokens. Invalid UTF-8 becomes U+FFFD.

    Args:
        texts: [texts], strings.
        name: The tokenizer's name.
        max_tokens: The number of tokens to keep from the start of each text.

    Returns:
        [texts, (tokens)], strings.
    """
    spaced = _insert_spaces(texts, name)
    indices, tokens, _ = tf.raw_ops.StringSplitV2(input=spaced, sep="")
    token_texts = indices[:, 0]
    token_positions = indices[:, 1]
    kept = tf.where(token_positions < max_tokens)[:, 0]
    return tf.RaggedTensor.from_value_rowids(
        values=tf.gather(tokens, kept),
        value_rowids=tf.cast(tf.gather(token_texts, kept), tf.int32),
        nrows=tf.size(spaced),
        validate=False,
    )


def split(texts: Sequence[bytes], name: str, max_tokens: int) -> list[list[str]]:
    """Return the tokens that `tokenize` gives, as Python strings.

    This runs only TensorFlow's string ops, which use the calling thread. The ops that gather the
    tokens in `tokenize` wait for a pool of threads, which a forked process does not have.
    """
    spaced = _insert_spaces(tf.constant(texts, tf.string), name).numpy()
    return [[token.decode() for token in text.split()[:max_tokens]] for text in spaced]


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
