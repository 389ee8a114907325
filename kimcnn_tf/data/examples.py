"""Hold labelled texts, with the texts on disk."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from kimcnn_tf.config import MAX_ROWS
from kimcnn_tf.data.copies import key_hashes, label_hashes, sample_copies
from kimcnn_tf.data.labels import (
    RowLabels,
    labels_of,
)
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.text.texts import to_bytes

RowLine = int | str  # where a row is: 12, or "second.csv:12"


@dataclass(frozen=True)
class Examples:
    """Texts with their labels.

    Attributes:
        texts: The texts as UTF-8, kept on disk.
        labels: Each row's label, or its tuple of labels in multi-label data.
        lines: Each row's line number, if the rows came from a file.
        weights: Each row's weight in the loss, if the caller gave weights.
        files: The name of each row's file, if the rows came from several tables.
        text_columns: The names of the columns that the texts were joined from, if they had names.
        label_columns: The same for the labels.
    """

    texts: Spool
    labels: list[RowLabels]
    lines: np.ndarray | None = None
    weights: np.ndarray | None = None
    files: np.ndarray | None = None
    text_columns: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()

    @classmethod
    def collect(cls, pairs: Iterable[tuple[str | bytes, RowLabels]]) -> Examples:
        """Build examples from (text, label) pairs, writing each text to disk as it arrives."""
        labels: list[RowLabels] = []
        interned: dict[Any, RowLabels] = {}  # one object for each distinct label saves memory

        def texts() -> Iterator[bytes]:
            for text, label in pairs:
                if len(labels) == MAX_ROWS:
                    raise KimCNNError(
                        f"The limit is {MAX_ROWS:,} rows; got more. Use a sample of the data."
                    )
                labels.append(interned.setdefault(label, label))
                yield to_bytes(text)

        return cls(texts=Spool.write(texts()), labels=labels)

    @classmethod
    def concatenate(cls, parts: Sequence[Examples]) -> Examples:
        """Join examples that were all taken from the same ones."""
        first = parts[0]
        starts = np.concatenate([part.texts.starts for part in parts])
        ends = np.concatenate([part.texts.ends for part in parts])
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in first._arrays
        }
        labels = [label for part in parts for label in part.labels]
        texts = replace(first.texts, starts=starts, ends=ends)
        return replace(first, texts=texts, labels=labels, **arrays)

    @property
    def _arrays(self) -> list[str]:
        """The names of the optional fields that have a value for each row."""
        return [each.name for each in fields(self) if isinstance(vars(self)[each.name], np.ndarray)]

    def take(self, rows: np.ndarray) -> Examples:
        """Return the examples at these row indices, without copying their texts."""
        arrays = {name: getattr(self, name)[rows] for name in self._arrays}
        labels = [self.labels[row] for row in rows]
        taken = replace(self, texts=self.texts.take(rows), labels=labels, **arrays)
        if "keys" in vars(self):  # computing them again would take a pass over the texts
            vars(taken)["keys"] = self.keys[rows]
        return taken

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """A hash of each text, which its copies share."""
        return key_hashes(self.texts)

    @property
    def labelled_keys(self) -> np.ndarray:
        """A hash of each row, which those copies of its text share that have its labels."""
        return self.keys ^ label_hashes(self.labels)

    def distinct(self) -> Examples:
        """Return one row of each different text, for each label that it has."""
        return self.take(sample_copies(self.labelled_keys))

    def line_of(self, row: int) -> RowLine:
        """Return a row's line number, which among several tables has the form "second.csv:12"."""
        assert self.lines is not None
        if self.files is None:
            return int(self.lines[row])
        return f"{self.files[row]}:{self.lines[row]}"

    @property
    def strings(self) -> list[str]:
        """Return all the texts, decoded and in memory."""
        return [text.decode(errors="replace") for text in self.texts]

    def __len__(self) -> int:
        return len(self.labels)


def content_hash(rows: Iterable[tuple[bytes, RowLabels]]) -> str:
    """Return a SHA-256 hash of (text, labels) pairs that does not depend on their order."""
    total = 0  # a sum, unlike a sort, needs no memory
    for text, labels in rows:
        names = sorted(map(str, labels_of(labels)))
        digest = hashlib.sha256(json.dumps(names).encode() + text).digest()
        total += int.from_bytes(digest)
    return hashlib.sha256(str(total).encode()).hexdigest()
