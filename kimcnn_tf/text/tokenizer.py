"""The one tokenizer, in stock TensorFlow ops, for training and for the export.

A saved model names its tokenizer, so a tokenizer's rules never change: add a new name instead.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import tensorflow as tf

BYTES_PER_TOKEN = 20  # a text is cut to max_tokens times this before anything reads it
CHUNK_TEXTS, CHUNK_BYTES = 512, 200_000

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


@dataclass(frozen=True)
class Tokenizer:
    name: str
    max_tokens: int

    @property
    def max_bytes(self) -> int:
        return self.max_tokens * BYTES_PER_TOKEN

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """The tokens of each text. Invalid UTF-8 becomes U+FFFD."""
        texts = tf.strings.substr(texts, 0, self.max_bytes)
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")
        if not self.name.startswith("kim2014"):
            texts = tf.strings.regex_replace(texts, _BLANK, " ")  # first: `lower` stops at a NUL
            texts = tf.strings.lower(texts, encoding="utf-8")
        for pattern, rewrite in _RULES[self.name]:
            texts = tf.strings.regex_replace(texts, pattern, rewrite)
        if self.name == "kim2014":
            texts = tf.strings.lower(texts)  # last, as in the author's code

        indices, tokens, _ = tf.raw_ops.StringSplitV2(input=texts, sep="")
        kept = tf.where(indices[:, 1] < self.max_tokens)[:, 0]
        text = tf.cast(tf.gather(indices[:, 0], kept), tf.int32)
        return tf.RaggedTensor.from_value_rowids(
            tf.gather(tokens, kept), text, nrows=tf.size(texts), validate=False
        )

    def chunks(self, texts: Iterable[bytes]) -> Iterator[tf.Tensor]:
        """The texts in batches of bounded size, whatever their lengths."""
        chunk: list[bytes] = []
        size = 0
        for text in texts:
            chunk.append(text[: self.max_bytes])
            size += len(chunk[-1])
            if len(chunk) == CHUNK_TEXTS or size >= CHUNK_BYTES:
                yield tf.constant(chunk)
                chunk, size = [], 0
        if chunk:
            yield tf.constant(chunk)

    def split(self, texts: Iterable[bytes]) -> Iterator[list[str]]:
        for chunk in self.chunks(texts):
            for tokens in self(chunk).to_list():
                yield [token.decode() for token in tokens]
