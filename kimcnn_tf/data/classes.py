"""What a user says about the classes: a map that renames, merges or retires them, or a list."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kimcnn_tf.data.examples import ANY_LABEL, Examples, is_trained_on, label_hashes
from kimcnn_tf.data.labels import Label, RowLabels, label_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.text.texts import without_surrogates

log = logger(__name__)

Entry = tuple[Label, Label | None]

MIN_CLASSES = 2  # with one, there is nothing to decide
_NOT_LETTERS = re.compile(r"[\W\d_]+")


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


@dataclass(frozen=True)
class ClassNames:
    """A list of all the classes of a task.

    Attributes:
        descriptions: Each class's description, or "" if it has only its name.
        other: The class of the texts that fit none of the other names, if there is one.
    """

    descriptions: Mapping[Label, str]
    other: Label | None = None

    @classmethod
    def collect(cls, pairs: Iterable[tuple[Label, str]]) -> ClassNames:
        """Build the list from (name, description) pairs, and refuse one that cannot be learnt."""
        name_by_key: dict[str, Label] = {}
        descriptions = {}
        for name, description in pairs:
            if isinstance(name, str):
                name = name.strip()
            key = label_key(name)
            if key in name_by_key:
                raise KimCNNError(
                    "Classes must all differ, in more than letter case or spacing; got "
                    f"{name_by_key[key]!r:.60} and {name!r:.60}. Name each once."
                )
            name_by_key[key] = name
            descriptions[name] = without_surrogates(description.strip())
        if len(descriptions) < MIN_CLASSES:
            raise KimCNNError(
                f"Training needs at least {MIN_CLASSES} classes; got {list(descriptions)!r:.80}. "
                "List every class, each on its own line of the file or as its own item in Python."
            )
        return cls(descriptions=descriptions)

    @property
    def labels(self) -> list[Label]:
        """The names, in the user's order."""
        return list(self.descriptions)

    @property
    def are_meaningful(self) -> bool:
        """Whether most classes have a name or a description that says more than a code does."""
        named = [label for label in self.descriptions if label != self.other]
        words = [_NOT_LETTERS.sub("", phrase).casefold() for phrase in self.phrases(named)]
        counts = Counter(words)  # "class 1" and "class 2" say the same
        num_meaningful = sum(counts[each] == 1 and len(each.encode()) > 1 for each in words)
        return 2 * num_meaningful >= len(named)

    def with_other(self, name: Label) -> ClassNames:
        """Return the list with a class, listed already or not, for the texts that fit no other."""
        if not label_key(name):
            raise KimCNNError("The class of other texts needs a name; got a blank one.")
        listed = {label_key(label): label for label in self.descriptions}
        other = listed.get(label_key(name), name)
        if len(listed.keys() - {label_key(name)}) < MIN_CLASSES:
            raise KimCNNError(
                f"At least {MIN_CLASSES} classes must be listed beside {other!r:.60}. Add one."
            )
        return ClassNames(descriptions={**self.descriptions, other: ""}, other=other)

    def mapped(self, label_map: LabelMap) -> ClassNames:
        """Return the list with its present names. A merged class has all its descriptions."""
        old = list(self.descriptions.values())
        groups = label_map.groups(self.labels)
        descriptions = ["; ".join(old[i] for i in group if old[i]) for group in groups]
        names = self.collect(zip(label_map.classes(self.labels), descriptions, strict=True))
        other = None if self.other is None else label_map(self.other)
        return names if other is None else names.with_other(other)

    def phrases(self, classes: Iterable[Label]) -> list[str]:
        """Return what a teacher reads for each class: its name, and any description."""
        description_by_key = {label_key(label): text for label, text in self.descriptions.items()}
        phrases = []
        for label in classes:
            name = str(label).replace("_", " ")
            description = description_by_key.get(label_key(label))
            phrases.append(f"{name}: {description}" if description else name)
        return phrases
