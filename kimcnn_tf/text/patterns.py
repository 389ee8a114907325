"""The tokenizers that are regular expressions, in stock TensorFlow ops.

A saved model names its tokenizer, so these rules never change.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

_CLITICS = r"n't|'(?:s|ve|re|d|ll|m)"
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
_BLANK = r"[^\P{Z} ]|\p{Cc}|[\x{200B}\x{FEFF}]"  # whatever else separates words as a space does
_KIM = [(r"[^A-Za-z0-9(),!?'`]", " "), (r"'s|'ve|n't|'re|'d|'ll", r" \0"), (r"[(),!?]", r" \0 ")]

# Each tokenizer's replacements, after which spaces separate the tokens.
_RULES = {
    "words": [
        ("[’‘]", "'"),
        # A clitic, a punctuation mark, a symbol, or a character of a script without spaces.
        (rf"(?:{_CLITICS})\b|[\pP\pS{_UNSPACED}]\pM*", r" \0 "),
    ],
    "chars": [(" +", "▁"), ("^▁|▁$", ""), (r".\pM*", r"\0 ")],
    "kim2014": _KIM,
    "kim2014-cased": _KIM,
}


def tokens(texts: tf.Tensor, name: str, max_tokens: int) -> tf.RaggedTensor:
    """Invalid UTF-8 becomes U+FFFD."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")
    if not name.startswith("kim2014"):
        texts = tf.strings.regex_replace(texts, _BLANK, " ")  # first: `lower` stops at a NUL
        texts = tf.strings.lower(texts, encoding="utf-8")
    for pattern, rewrite in _RULES[name]:
        texts = tf.strings.regex_replace(texts, pattern, rewrite)
    if name == "kim2014":
        texts = tf.strings.lower(texts)  # last, as in the author's code

    indices, words, _ = tf.raw_ops.StringSplitV2(input=texts, sep="")
    kept = tf.where(indices[:, 1] < max_tokens)[:, 0]
    text = tf.cast(tf.gather(indices[:, 0], kept), tf.int32)
    return tf.RaggedTensor.from_value_rowids(
        tf.gather(words, kept), text, nrows=tf.size(texts), validate=False
    )


def split(texts: Sequence[bytes], name: str, max_tokens: int) -> list[list[str]]:
    rows = tokens(tf.constant(texts, tf.string), name, max_tokens).to_list()
    return [[token.decode() for token in row] for row in rows]
