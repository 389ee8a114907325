"""Rename, merge and retire classes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kimcnn_tf.data.copies import ANY_LABEL, is_trained_on, label_hashes
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label, RowLabels, label_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger

log = logger(__name__)

Entry = tuple[Label, Label | None]


@dataclass(frozen=True)
class LabelMap:
    """What some labels are now called. Every other label stays as it is.

    Attributes:
        entries: Pairs of an old label and its new one, which is None if the class is retired.
    """

    entries: tuple[Entry, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> LabelMap:
        """Check a user's entries, and refuse any that could be read in two ways."""
        by_key: dict[str, Entry] = {}
        for old, new in entries:
            _, earlier = by_key.setdefault(label_key(old), (old, new))
            if _key(earlier) != _key(new):
                raise KimCNNError(
                    f"A label can be mapped only once; got {old!r} to {earlier!r} and to {new!r}. "
                    "To split a class, label its rows again."
                )

        for old, new in by_key.values():
            if new is None:
                continue
            _, later = by_key.get(label_key(new), (new, new))
            if _key(later) != _key(new):
                raise KimCNNError(
                    f"A name cannot be both a new name and a class to change; got {old!r} to "
                    f"{new!r}, and {new!r} to {later!r}. That could merge the two classes, or keep "
                    "them apart. To merge them, map both to one name. To keep them apart, give "
                    f"{old!r} a name that no class has."
                )
        return cls(tuple(by_key.values()))

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __call__(self, label: Label) -> Label | None:
        """Return a label's present name, or None if its class is retired."""
        return self._new_by_key.get(label_key(label), label)

    def then(self, later: LabelMap) -> LabelMap:
        """Return one map that reads labels from before either. `later` wins where both say."""
        earlier = [
            (old, None if new is None else later(new))
            for old, new in self.entries
            if label_key(old) not in later._new_by_key
        ]
        # A name that `later` gives to a class is in use again, whatever became of it before.
        in_use = {_key(new) for _, new in later.entries}
        kept = [(old, new) for old, new in earlier if label_key(old) not in in_use]
        return LabelMap((*kept, *later.entries))

    def classes(self, classes: Iterable[Label]) -> list[Label]:
        """Return what becomes of some classes: each new one once, without the retired.

        A class that others are merged into keeps its spelling and its type, which clients rely on.
        """
        classes = list(classes)
        if not self:  # a Python caller's classes may differ only in letter case
            return classes
        by_key = {label_key(new): new for new in map(self, classes) if new is not None}
        unchanged = [label for label in classes if self(label) == label]
        by_key |= {label_key(label): label for label in reversed(unchanged)}
        return list(by_key.values())

    def groups(self, classes: Sequence[Label]) -> list[list[int]]:
        """Return, for each of `self.classes(classes)`, the positions of its old classes."""
        positions: dict[str, list[int]] = {}
        for position, new in enumerate(map(self, classes)):
            if new is not None:
                positions.setdefault(label_key(new), []).append(position)
        return list(positions.values())

    def retired(self, classes: Sequence[Label]) -> list[Label]:
        """Return those of some classes that the map retires."""
        return [label for label in classes if self(label) is None]

    def merged(self, classes: Sequence[Label]) -> list[list[Label]]:
        """Return each group of some classes that the map makes one."""
        return [[classes[i] for i in group] for group in self.groups(classes) if len(group) > 1]

    def differences(self, other: LabelMap, classes: Sequence[Label]) -> list[Label]:
        """Return those of some classes that two maps treat differently."""
        return [label for label in classes if _key(self(label)) != _key(other(label))]

    def apply(self, examples: Examples) -> Examples:
        """Return the rows with their present labels, and without those of a retired class."""
        if not self:
            return examples
        new_by_old = {row: self._row(row) for row in set(examples.labels)}
        labels: list = [new_by_old[row] for row in examples.labels]
        kept = np.flatnonzero([label is not None for label in labels])
        if len(kept) < len(labels):
            log.info(f"Rows of retired classes, which are left out: {len(labels) - len(kept):,}")
        return replace(examples, labels=labels).take(kept)

    def is_trained_on(self, stored: np.ndarray | None, examples: Examples) -> np.ndarray:
        """Return which rows a model's fingerprints have, given the rows with their present labels.

        The model may know a class by an old name. A multi-label row may also have lost or merged
        labels, so any labels count for one that this map could have changed.
        """
        names: dict[str | None, list[Label]] = defaultdict(list)
        for old, new in self.entries:
            names[_key(new)].append(old)
        rows = list(set(examples.labels))
        hashes = np.tile(label_hashes(rows)[:, None], 1 + max(map(len, names.values()), default=0))
        for row, row_hashes in zip(rows, hashes, strict=True):
            if not isinstance(row, tuple):
                old_names = names.get(label_key(row), [])
                row_hashes[1 : 1 + len(old_names)] = label_hashes(old_names)
            elif None in names or not names.keys().isdisjoint(map(label_key, row)):
                row_hashes[:] = ANY_LABEL
        numbers = {row: number for number, row in enumerate(rows)}
        labels = hashes[[numbers[row] for row in examples.labels]]
        return is_trained_on(stored, examples.texts, labels)

    def _row(self, row: RowLabels) -> RowLabels | None:
        """Map one row's labels. A multi-label row only loses a retired label."""
        if isinstance(row, tuple):
            return tuple(self.classes(row))
        return self(row)

    @functools.cached_property
    def _new_by_key(self) -> dict[str, Label | None]:
        return {label_key(old): new for old, new in self.entries}


def _key(label: Label | None) -> str | None:
    return None if label is None else label_key(label)
