"""Read an e-mail message in an .eml file as one text: its subject, and then its body."""

from __future__ import annotations

import codecs
import email
import email.policy
from html.parser import HTMLParser
from typing import Any

from kimcnn_tf.text.texts import without_surrogates

MAIL_SUFFIX = "eml"
_HIDDEN_TAGS = ("script", "style", "title")
_INLINE_TAGS = ("a", "b", "em", "font", "i", "span", "strong", "u")  # these may lie inside a word


def read_mail(file: Any, encoding: str) -> str:
    """Return the subject and the body, without attachments. Plain text is preferred to HTML.

    Args:
        file: The file from `open_bytes`.
        encoding: The encoding of a body that names none, or one that Python does not know.
    """
    content = file.read().removeprefix(codecs.BOM_UTF8).lstrip()
    message = email.message_from_bytes(content, policy=email.policy.default)
    parts = [str(message.get("subject", ""))]
    body = message.get_body(preferencelist=("plain", "html"))
    if body is not None:
        parts.append(_body_text(body, encoding))
    text = "\n".join(part.strip() for part in parts).strip()
    return without_surrogates(text.replace("\r\n", "\n"))


def _body_text(body: Any, encoding: str) -> str:
    """Return a part of a message decoded, and without its markup if it is HTML."""
    content = body.get_payload(decode=True)
    try:
        text = content.decode(body.get_content_charset(encoding), "replace")
    except LookupError:
        text = content.decode(encoding, "replace")
    if body.get_content_subtype() != "html":
        return text
    parser = _VisibleText()
    parser.feed(text)
    parser.close()
    return " ".join("".join(parser.pieces).split())


class _VisibleText(HTMLParser):
    """Collects the text that a page shows."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._is_hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._is_hidden = tag in _HIDDEN_TAGS
        self._end_word(tag)

    def handle_endtag(self, tag: str) -> None:
        self._is_hidden = False
        self._end_word(tag)

    def handle_data(self, data: str) -> None:
        if not self._is_hidden:
            self.pieces.append(data)

    def _end_word(self, tag: str) -> None:
        if tag not in _INLINE_TAGS:
            self.pieces.append(" ")
