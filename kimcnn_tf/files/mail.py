"""Read an e-mail message in an .eml file as one text: its subject, and then its body."""

import codecs
import email
import email.policy
import re
from typing import Any

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.opening import InputFile, codec_name
from kimcnn_tf.progress import require_package
from kimcnn_tf.text.texts import without_surrogates

_HIDDEN_TAGS = ["script", "style", "title"]
_INLINE_TAGS = "a b em font i span strong u".split()  # these may lie inside a word
# Mail programs use these names for character sets that Python knows by others.
_CODEC_BY_CHARSET = {"windows_874": "cp874", "windows_31j": "cp932", "iso_8859_8_i": "iso8859_8"}


def _find_codec(name: str) -> codecs.CodecInfo | None:
    codec = _CODEC_BY_CHARSET.get(name.replace("-", "_"))
    return codecs.lookup(codec) if codec else None


codecs.register(_find_codec)


def read_mail(file: InputFile) -> str:
    """Return the subject and every part of the body, without attachments."""
    with file.open_seekable() as opened:
        content = opened.read().removeprefix(codecs.BOM_UTF8).lstrip()
    try:
        message = email.message_from_bytes(content, policy=email.policy.default)
        body = _body_text(message, codec_name(file.encoding))
    except RecursionError:
        raise KimCNNError(f"The parts of {file} are nested too deeply. Remove it.") from None
    text = f"{str(message.get('subject', '')).strip()}\n{body}".strip()
    return without_surrogates(re.sub("\r\n?", "\n", text))


def _body_text(part: Any, encoding: str) -> str:
    """Return the text of a part. `encoding` is for one that names no known character set."""
    if part.is_attachment():
        return ""
    if part.is_multipart():
        inner_parts = part.get_payload()
        if part.get_content_subtype() == "alternative":  # plain text is preferred to HTML
            inner_parts = sorted(
                inner_parts, key=lambda each: each.get_content_subtype() != "plain"
            )
            return next(filter(None, (_body_text(each, encoding) for each in inner_parts)), "")
        return "\n".join(filter(None, (_body_text(each, encoding) for each in inner_parts)))
    if part.get_content_type() not in ("text/plain", "text/html"):
        return ""
    content = part.get_payload(decode=True)
    try:
        text = content.decode(part.get_content_charset(encoding), "replace")
    except LookupError:
        text = content.decode(encoding, "replace")
    return _visible_text(text) if part.get_content_subtype() == "html" else text.strip()


def _visible_text(html: str) -> str:
    require_package("selectolax", "An e-mail in HTML")
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(html)
    page.strip_tags(_HIDDEN_TAGS)
    page.unwrap_tags(_INLINE_TAGS)
    page.merge_text_nodes()
    return " ".join(page.text(separator=" ").split())
