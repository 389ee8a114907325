"""Read an e-mail message as one text: its subject, and then its body. No other header is read."""

import codecs
import email
import email.errors
import email.header
import re
from typing import Any

import webencodings

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.opening import InputFile, named_encoding
from kimcnn_tf.progress import require_package
from kimcnn_tf.text.texts import without_surrogates

ENVELOPE = r"From \S+ .*\d\d:\d\d.*\n(?=[\w-]+: )"  # starts each message of an mbox mailbox
# A form may have the fields "Subject" and "Date" too, but it has none of these.
_MAIL_HEADER = (
    r"(?im)^(received|message-id|mime-version|content-[\w-]+|x-[\w-]+|(?:from|to)(?=:.*@)):"
)
# One such name may also start a plain line, as "X-ray" does, so a mail needs two of these.
_USUAL_HEADER = (
    r"(?im)^(received|message-id|mime|content-t|content-d|x-|from|to|subject|date)[\w-]*:"
)
_STRAY_LINE = rb"(?m)^(?![\w.-]+:|\s|From )(?=.+\n[\w.-]+: )"  # the rest of a header, not indented
_ENCODED_WORDS = r"=\?[\w*-]+\?\w\?[!->@-~]*\?=(\s+=\?[\w*-]+\?\w\?[!->@-~]*\?=)*"
_HTML_CHARSET = rb"(?i)<meta[^>]+charset=\W?([\w-]+)"
_HIDDEN_TAGS = ["script", "style", "title"]
_INLINE_TAGS = "a b em font i span strong u".split()  # these may lie inside a word


def is_mail(file: InputFile) -> bool:
    """Return whether a file starts with headers of mail, of which one is found nowhere else."""
    start = re.split(r"\n\r?\n", file.first_text().lstrip(), maxsplit=1)[0]
    has_headers = re.match(rf"({ENVELOPE})?[\w.-]+: .*\n(.*\n)??(\s.*\n)*+[\w.-]+:", start)
    has_two = len(set(re.findall(_USUAL_HEADER, start.lower()))) > 1
    return bool(has_headers and has_two and re.search(_MAIL_HEADER, start)) or file.suffix == "eml"


def mailbox_error(file: InputFile) -> KimCNNError:
    """Return the error for a file that holds many messages."""
    return KimCNNError(
        f"{file} is an mbox mailbox, which is not read. Save it as a Maildir or as .eml files."
    )


def read_mail(file: InputFile) -> str:
    """Return the subject and every part of the body, without attachments."""
    with file.open_seekable() as opened:
        content = opened.read()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as an editor may save it
        content = file.text().encode()
    content = content.removeprefix(codecs.BOM_UTF8).lstrip()
    if len(re.findall(f"(?m)^{ENVELOPE}".encode(), content)) > 1:
        raise mailbox_error(file)
    headers, *rest = re.split(rb"(\n\r?\n)", content, maxsplit=1)
    try:
        # Unlike `email.policy.default`, this parses no header, so a broken one does no harm.
        message = email.message_from_bytes(b"".join([re.sub(_STRAY_LINE, b" ", headers), *rest]))
        body = _body_text(message, file.encoding)
        subject = _header_text(message.get("subject", ""), file.encoding)
        # A header with 8-bit characters keeps its encoded words the first time.
        words = re.sub(
            _ENCODED_WORDS, lambda word: _header_text(word[0], file.encoding), subject
        ).split()
    except (RecursionError, email.errors.HeaderParseError) as error:
        raise KimCNNError(f"{file} is a damaged e-mail ({error}). Remove it.") from None
    text = f"{' '.join(words)}\n{body}".strip()
    return without_surrogates(re.sub("\r\n?", "\n", text))


def _header_text(header: Any, fallback: str) -> str:
    parts = email.header.decode_header(header)
    return "".join(_decode(part, charset, fallback) for part, charset in parts)


def _decode(content: bytes | str, charset: str | None, fallback: str) -> str:
    """Return the text as a browser reads it. A label such as gb2312 stands for its superset."""
    if isinstance(content, str):
        return content
    encoding = webencodings.lookup(without_surrogates(charset or "")) or named_encoding(fallback)
    return webencodings.decode(content, encoding)[0]


def _body_text(part: Any, encoding: str) -> str:
    """Return the text of a part. `encoding` is for one that names no known character set."""
    if part.get_content_disposition() == "attachment":
        return ""
    if part.is_multipart():
        inner_parts = part.get_payload()
        if part.get_content_subtype() == "alternative":  # plain text is preferred to HTML
            inner_parts = sorted(
                inner_parts, key=lambda each: each.get_content_subtype() != "plain"
            )
            return next(filter(None, (_body_text(each, encoding) for each in inner_parts)), "")
        return "\n".join(filter(None, (_body_text(each, encoding) for each in inner_parts)))
    content = part.get_payload(decode=True)
    charset = part.get_content_charset()
    if part.get_content_type() == "text/html":
        if not charset and (meta := re.search(_HTML_CHARSET, content[:1024])):
            charset = meta[1].decode()
        return _visible_text(_decode(content, charset, encoding))
    is_plain = part.get_content_type() == "text/plain"
    return _decode(content, charset, encoding).strip() if is_plain else ""


def _visible_text(html: str) -> str:
    require_package("selectolax", "An e-mail in HTML")
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(html)
    page.strip_tags(_HIDDEN_TAGS)
    page.unwrap_tags(_INLINE_TAGS)
    page.merge_text_nodes()
    return " ".join(page.text(separator=" ").split())
