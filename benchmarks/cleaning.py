"""The cleaning of fastText's tutorial."""

import re

_PUNCTUATION = re.compile(r"([.!?,'/()])")


def clean(text):
    return _PUNCTUATION.sub(r" \1 ", text.lower())
