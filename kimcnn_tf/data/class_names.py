"""The classes as the user lists them: a name for each, and optionally a description."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kimcnn_tf.data.arrays import as_classes
from kimcnn_tf.data.label_map import LabelMap
from kimcnn_tf.data.labels import Label, label_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.text.texts import without_surrogates

MIN_CLASSES = 2  # with one, there is nothing to decide
_NOT_LETTERS = re.compile(r"[\W\d_]+")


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


def as_class_names(classes: Any) -> ClassNames:
    """Check and convert a list of names, or a dict from each name to its description."""
    if not isinstance(classes, Mapping):
        return ClassNames.collect((name, "") for name in as_classes(classes))
    for name, description in classes.items():
        if not isinstance(description, str | None):
            raise KimCNNError(
                f"A class's description must be a string; got {description!r:.40} for "
                f"{name!r:.40}. Give None for a class that has none."
            )
    descriptions = [description or "" for description in classes.values()]
    return ClassNames.collect(zip(as_classes(list(classes)), descriptions, strict=True))
