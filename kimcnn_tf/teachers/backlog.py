"""Sampling the backlog, which is the user's unlabelled texts. It may be larger than memory."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator

from kimcnn_tf.data.copies import text_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.text.texts import Text, to_bytes, without_surrogates

log = logger(__name__)

MAX_CHARACTERS = 2500  # of a text; a transformer's limit on tokens is reached before this


def truncate(text: str) -> str:
    """Return a text, or the two ends of a long one. Tokenizers refuse a lone surrogate."""
    text = text.strip()
    if len(text) > MAX_CHARACTERS:
        half = (MAX_CHARACTERS - 1) // 2
        text = f"{text[:half]} {text[-half:]}"
    return without_surrogates(text)


def sample(texts: Iterable[Text], budget: int) -> list[str]:
    """Return up to `budget` distinct, truncated texts, holding no more than that in memory.

    The sample is the texts with the greatest digests. So the order of the backlog does not matter,
    and a run with a larger budget or a longer backlog can reuse the teacher's cached outputs.

    Raises:
        KimCNNError: If there is no text, or every text is blank.
    """
    heap: list[tuple[bytes, str]] = []  # of digests, each with its text
    digests_in_heap: set[bytes] = set()
    num_texts = 0
    for text in _non_blank(texts):
        num_texts += 1
        digest = hashlib.blake2b(text_key(to_bytes(text)), digest_size=8).digest()
        if digest in digests_in_heap:
            continue
        heapq.heappush(heap, (digest, text))
        digests_in_heap.add(digest)
        if len(heap) > budget:
            smallest, _ = heapq.heappop(heap)
            digests_in_heap.remove(smallest)
    if not heap:
        raise KimCNNError(
            "A teacher needs unlabelled texts, but got none that is not blank. Check the file of "
            "--unlabelled, or the list passed to fit(unlabelled=...)."
        )

    message = f"Unlabelled texts: read {num_texts:,}, and kept {len(heap):,} distinct ones."
    if len(heap) == budget and num_texts > budget:
        message += " Raise --teacher-budget to keep more."
    log.info(message)
    return [text for _, text in sorted(heap)]


def _non_blank(texts: Iterable[Text]) -> Iterator[str]:
    """Yield each text that is not blank, decoded and truncated."""
    for text in texts:
        if isinstance(text, bytes):
            text = text.decode(errors="replace")
        text = truncate(text)
        if text:
            yield text
