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
_HEADERS = re.compile(rf"\s*({ENVELOPE})?(?:[\w.-]+:.*\n(?:[ \t].*\n)*+)++\r?\n")
_MAIL_HEADER = r"(?im)^(from|to|subject|date|received|message-id|mime-version|content-type|x-\S+):"
_HTML_CHARSET = rb"(?i)<meta[^>]+charset=\W?([\w-]+)"
_HIDDEN_TAGS = ["script", "style", "title"]
_INLINE_TAGS = "a b em font i span strong u".split()  # these may lie inside a word


def is_mail(file: InputFile) -> bool:
    """Return whether a file starts with a block of headers, two of which are mail's own."""
    headers = _HEADERS.match(file.first_text())
    num_known = len(re.findall(_MAIL_HEADER, headers[0])) if headers else 0
    return num_known > 1 or file.suffix == "eml"


def mailbox_error(file: InputFile) -> KimCNNError:
    """Return the error for a file that holds many messages."""
    return KimCNNError(
        f"{file} is an mbox mailbox, which is not read. Save it as a Maildir or as .eml files."
    )


def read_mail(file: InputFile) -> str:
    """Return the subject and every part of the body, without attachments."""
    with file.open_seekable() as opened:
        content = opened.read().removeprefix(codecs.BOM_UTF8).lstrip()
    if len(re.findall(f"(?m)^{ENVELOPE}".encode(), content)) > 1:
        raise mailbox_error(file)
    try:
        # The default policy parses no header, so a broken one does no harm.
        message = email.message_from_bytes(content)
        body = _body_text(message, file.encoding)
        subject = email.header.decode_header(message.get("subject", ""))
    except (RecursionError, email.errors.HeaderParseError) as error:
        raise KimCNNError(f"{file} is a damaged e-mail ({error}). Remove it.") from None
    words = "".join(_decode(part, charset, file.encoding) for part, charset in subject).split()
    text = f"{' '.join(words)}\n{body}".strip()
    return without_surrogates(re.sub("\r\n?", "\n", text))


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
