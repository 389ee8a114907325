"""Choosing texts from a backlog of any size."""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Iterable

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.text.texts import Text, to_bytes

log = logger(__name__)

MAX_CHARACTERS = 2500  # of a text; a teacher reads no further


def sample(texts: Iterable[Text], budget: int) -> list[str]:
    """Up to `budget` distinct texts, in memory that follows the budget.

    They are those with the greatest digests. So the order of the backlog does not matter, and a
    larger budget or a longer backlog finds most of its texts in the teacher's cache.
    """
    heap: list[tuple[bytes, str]] = []
    chosen, count = set(), 0
    for raw in texts:
        text = (raw.decode(errors="replace") if isinstance(raw, bytes) else raw).strip()
        if text := text[:MAX_CHARACTERS]:
            count += 1
            key = hashlib.blake2b(to_bytes(text), digest_size=8).digest()
            if key not in chosen and (len(heap) < budget or key > heap[0][0]):
                chosen.add(key)
                heapq.heappush(heap, (key, text))
                if len(heap) > budget:
                    chosen.remove(heapq.heappop(heap)[0])
    if not heap:
        raise KimCNNError("A teacher needs unlabelled texts; got none. Check the file or the list.")
    limit = " (--teacher-budget)" if len(heap) == budget < count else ""
    log.info(f"Unlabelled: {len(heap):,} distinct texts of {count:,}{limit}")
    return [text for _, text in sorted(heap)]
