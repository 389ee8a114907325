"""A transformer's output for each text, kept on disk."""

from __future__ import annotations

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator, Sequence

import numpy as np

from kimcnn_tf.download import cache_folder
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.text.texts import to_bytes


class Outputs:
    """One file for each revision of a model. It holds digests of the texts, not the texts."""

    def __init__(self, revision: str) -> None:
        self.path = cache_folder() / "teachers" / f"{revision}.sqlite"

    def get(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        query, found = "SELECT value FROM outputs WHERE key = ?", {}
        with self._opened() as database:
            for text in texts:
                if row := database.execute(query, [_key(text)]).fetchone():
                    found[text] = np.frombuffer(row[0], "<f2")
        return found

    def put(self, texts: Sequence[str], outputs: np.ndarray) -> None:
        rows = zip(map(_key, texts), map(bytes, outputs.astype("<f2")), strict=True)
        with self._opened() as database:
            database.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS outputs (key PRIMARY KEY, value)")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise KimCNNError(
                f"The teacher's cache {self.path} cannot be used ({error}). Delete it, or set "
                "XDG_CACHE_HOME to a folder with room."
            ) from error


def _key(text: str) -> bytes:
    return hashlib.blake2b(to_bytes(text), digest_size=16).digest()
