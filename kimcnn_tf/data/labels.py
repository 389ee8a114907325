"""The classes of a data set, in the user's own spelling."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from kimcnn_tf.config import MAX_CLASSES
from kimcnn_tf.errors import KimCNNError

Label = str | int | float
RowLabels = Label | tuple[Label, ...]  # a tuple in multi-label data

MAX_LABEL_CELLS = 10**9  # rows times classes of multi-label data, a byte each
MAX_UNSEEN = 1000
UNSEEN = -1


def label_key(label: Label) -> str:
    """What two spellings of one class have in common."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    key = " ".join(unicodedata.normalize("NFKC", str(label)).split()).casefold()
    return re.sub(r"^(0|-?[1-9]\d*)\.0+$", r"\1", key) if key.endswith("0") else key


def members(answer: RowLabels) -> tuple[Label, ...]:
    return answer if isinstance(answer, tuple) else (answer,)


def is_multi_label(answers: Iterable[RowLabels]) -> bool:
    return any(isinstance(answer, tuple) for answer in answers)


def are_indicator_rows(rows: Sequence[Sequence]) -> bool:
    """Whether lists of labels are really a 0 or 1 for each class, such as [0, 1, 0]."""
    keys = [list(map(label_key, row)) for row in rows]
    return (
        len(set(map(len, keys))) == 1
        and len(keys[0]) > 1
        and {key for row in keys for key in row} <= {"0", "1", "false", "true"}
    )


def find_classes(answers: Sequence[RowLabels], known: Sequence[Label] = ()) -> list[Label]:
    """The `known` classes and those of `answers`, sorted, each in its commonest spelling."""
    spellings = Counter(label for answer in answers for label in members(answer))
    by_key = {label_key(label): label for label in known}
    for label, _ in spellings.most_common():
        by_key.setdefault(label_key(label), label.strip() if isinstance(label, str) else label)
    classes = sorted(by_key.values(), key=lambda label: (isinstance(label, str), label))

    if len(classes) < (1 if is_multi_label(answers) else 2):
        raise KimCNNError(
            f"Training needs at least 2 classes; got {classes} in {len(answers):,} rows. "
            "Add examples of another class, or check the label column."
        )
    added = len(classes) - len(known)
    if len(answers) >= 10 and added > 0.8 * spellings.total():
        raise KimCNNError(
            f"A class needs several examples; got {added:,} distinct labels in {len(answers):,} "
            f"rows, such as {str(classes[0])[:40]!r}. Check the label column (--label-column)."
        )
    if len(classes) > MAX_CLASSES:
        raise KimCNNError(
            f"The limit is {MAX_CLASSES:,} classes; got {len(classes):,}. Merge the rarest."
        )
    return classes


def encode_labels(
    answers: Sequence[RowLabels], classes: Sequence[Label], multi_label: bool
) -> np.ndarray:
    """Class numbers [N], UNSEEN for other labels; or [N, classes] of 0 and 1, without those."""
    number = {label_key(label): i for i, label in enumerate(classes)}
    numbers = {a: [number.get(label_key(m), UNSEEN) for m in members(a)] for a in set(answers)}
    if not multi_label:
        for answer, found in numbers.items():
            if len(found) != 1:
                raise KimCNNError(
                    f"This model gives each text one label; got {answer!r}. "
                    "Keep one label in each row, or train with --multi-label."
                )
        return np.array([numbers[answer][0] for answer in answers], dtype=np.int32)

    if len(answers) * len(classes) > MAX_LABEL_CELLS:
        raise KimCNNError(
            f"In multi-label data, rows times classes may be at most {MAX_LABEL_CELLS:,}; "
            f"got {len(answers):,} by {len(classes):,}. Use a sample, or merge the rarest classes."
        )
    targets = np.zeros((len(answers), len(classes)), dtype=np.uint8)
    for row, answer in enumerate(answers):
        targets[row, [i for i in numbers[answer] if i != UNSEEN]] = 1
    return targets


def check_scorable(answers: Sequence[RowLabels], classes: Sequence[Label]) -> list[Label]:
    """The labels that are not `classes`. Refuses labels that are plainly another task's."""
    unseen = unseen_labels(answers, classes)
    if len(unseen) > MAX_UNSEEN or len(unseen) == len(unseen_labels(answers, ())) > 0:
        raise KimCNNError(
            f"The labels to score must be the model's, such as {list(classes[:5])}; "
            f"got {unseen[:5]}. Check the label column."
        )
    return unseen


def unseen_labels(answers: Iterable[RowLabels], classes: Sequence[Label]) -> list[Label]:
    known = set(map(label_key, classes))
    labels = {label_key(m): m for answer in dict.fromkeys(answers) for m in members(answer)}
    return [label for key, label in labels.items() if key not in known]
