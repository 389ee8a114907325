"""A cache on disk of a costly model's output for each text."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator, Sequence

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.pretrained.downloads import cache_folder
from kimcnn_tf.text.texts import to_bytes

LOCK_TIMEOUT_SECONDS = 60  # another run may be writing to the same file


class OutputCache:
    """The outputs of one model, which `fingerprint` names, in an SQLite file.

    The keys are digests, so the user's texts are never written to the cache.
    """

    def __init__(self, fingerprint: str) -> None:
        self.path = cache_folder() / "teachers" / f"{fingerprint}.sqlite"

    def get(self, texts: Sequence[str]) -> dict[str, bytes]:
        """Return the output for each of the texts that is in the cache."""
        query = "SELECT value FROM outputs WHERE key = ?"
        outputs = {}
        with self._transaction() as database:
            for text in texts:
                row = database.execute(query, [_key(text)]).fetchone()
                if row is not None:
                    (outputs[text],) = row
        return outputs

    def put(self, texts: Sequence[str], outputs: Sequence[bytes]) -> None:
        """Store each text's output. A text that is already cached keeps its own."""
        rows = zip(map(_key, texts), outputs, strict=True)
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Open the database, creating it if needed, and commit and close it afterwards."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS)
            with contextlib.closing(database), database:
                database.execute("CREATE TABLE IF NOT EXISTS outputs (key PRIMARY KEY, value)")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise KimCNNError(
                f"The teacher's cache {self.path} cannot be used ({error}). Delete it, or set "
                "XDG_CACHE_HOME to a writable folder with free space."
            ) from error


def _key(text: str) -> bytes:
    return hashlib.blake2b(to_bytes(text), digest_size=16).digest()
