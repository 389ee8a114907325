"""Find a data set's classes, in the user's own spelling, and encode labels as class ids.

A label is what a row says. A class is one of the things that the model can predict. Labels
that differ only in letter case, spacing or Unicode form belong to one class, except where a
Python caller's labels are taken exactly as they are.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from kimcnn_tf.config import MAX_CLASSES
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger

log = logger(__name__)

Label = str | int | float
RowLabels = Label | tuple[Label, ...]  # a tuple in multi-label data

MAX_LABEL_CELLS = 10**9  # rows times classes of multi-label data, a byte each
MAX_UNSEEN = 1000  # more unknown labels than this mean that the wrong column was read
LABELS_SHOWN = 5  # in a message, which must stay short
UNSEEN = -1  # the class id of a label that is none of the model's classes
_MAX_DISTINCT_SHARE = 0.8  # a column whose labels are more often distinct holds ids or texts
_MIN_ROWS_TO_JUDGE = 10  # in fewer rows, every label may rightly differ


def label_key(label: Label) -> str:
    """Return the string that all spellings of one class share."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    words = unicodedata.normalize("NFKC", str(label)).split()
    return drop_zero_fraction(" ".join(words).casefold())


def drop_zero_fraction(label: str) -> str:
    """Return "3" for "3.0", and any label that is no such number unchanged."""
    if not label.endswith(("0", "0\n")):  # spares most labels the regular expression
        return label
    return re.sub(r"^(0|-?[1-9]\d*)\.0+$", r"\1", label)


def labels_of(row: RowLabels) -> tuple[Label, ...]:
    """Return a row's labels as a tuple, even if it has a single label."""
    if isinstance(row, tuple):
        return row
    return (row,)


def is_multi_label(row_labels: Iterable[RowLabels]) -> bool:
    """Return whether any row has a tuple of labels."""
    return any(isinstance(row, tuple) for row in row_labels)


def reading_mode(classes: Iterable[RowLabels]) -> bool | None:
    """Return the `multi_label` with which to read the rows that score a single-label model.

    The rows may have several labels each, unless a class's own name would then be split.
    """
    has_separator = any(set(str(label)) & set(",;|") for label in set(classes))
    return False if has_separator else None


def are_indicator_rows(rows: Sequence[Sequence]) -> bool:
    """Return whether lists of labels are really a 0 or 1 for each class, such as [0, 1, 0]."""
    widths = {len(row) for row in rows}
    if len(widths) != 1 or widths.pop() < 2:
        return False
    keys = {label_key(value) for row in rows for value in row}
    return keys <= {"0", "1", "false", "true"}


def find_classes(row_labels: Sequence[RowLabels], known: Sequence[Label] = ()) -> list[Label]:
    """Return the classes to train on: numbers first, then names, each group sorted.

    Args:
        row_labels: Each row's label or labels. A class gets its commonest spelling here.
        known: Classes to include as they are spelt, such as those of a parent model.
    """
    spelling_counts = Counter(label for row in row_labels for label in labels_of(row))
    known_keys = {label_key(label) for label in known}
    new_by_key: dict[str, Label] = {}
    for label, _ in spelling_counts.most_common():
        if label_key(label) not in known_keys:
            spelling = label.strip() if isinstance(label, str) else label
            new_by_key.setdefault(label_key(label), spelling)
    classes = _sorted([*known, *new_by_key.values()])

    num_rows = len(row_labels)
    min_classes = 1 if is_multi_label(row_labels) else 2
    if len(classes) < min_classes:
        raise KimCNNError(
            f"Training needs at least 2 classes; got {classes} in {num_rows:,} rows. "
            "Add examples of another class, or check the label column."
        )
    num_new_classes = len(classes) - len(known)
    are_mostly_distinct = num_new_classes > _MAX_DISTINCT_SHARE * spelling_counts.total()
    if num_rows >= _MIN_ROWS_TO_JUDGE and are_mostly_distinct:
        raise KimCNNError(
            f"A class needs several examples; got {num_new_classes:,} distinct labels in "
            f"{num_rows:,} rows, such as {str(classes[0])[:40]!r}. "
            "Check the label column (--label-column)."
        )
    if len(classes) > MAX_CLASSES:
        raise KimCNNError(
            f"The limit is {MAX_CLASSES:,} classes; got {len(classes):,}. Merge the rarest classes."
        )
    return classes


def distinct_labels(row_labels: Sequence[RowLabels]) -> list[Label]:
    """Return every label exactly as it is spelt, as scikit-learn's `classes_` has them."""
    num_merged = len(find_classes(row_labels))  # also refuses labels that cannot be learnt
    labels = _sorted({label for row in row_labels for label in labels_of(row)})
    if len(labels) > num_merged:
        key_counts = Counter(map(label_key, labels))
        alike = [label for label in labels if key_counts[label_key(label)] > 1]
        log.warning(
            f"Some labels differ only in letter case, spacing or type, such as {alike[:4]}. They "
            "are separate classes, as in scikit-learn. If they mean the same, spell them alike."
        )
    return labels


def _sorted(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=lambda label: (isinstance(label, str), label))


def encode_labels(
    row_labels: Sequence[RowLabels], classes: Sequence[Label], as_matrix: bool
) -> np.ndarray:
    """Return the targets for each row's label or labels.

    Returns:
        If `as_matrix`, a [rows, classes] matrix of 0 and 1, which omits unknown labels.
        Otherwise each row's class id, which is `UNSEEN` for an unknown label.
    """
    id_by_key = {label_key(label): class_id for class_id, label in enumerate(classes)}
    id_by_spelling = {label: class_id for class_id, label in enumerate(classes)}

    def find_id(label: Label) -> int:
        if label in id_by_spelling:
            return id_by_spelling[label]
        return id_by_key.get(label_key(label), UNSEEN)

    class_ids = {row: [find_id(label) for label in labels_of(row)] for row in set(row_labels)}
    if not as_matrix:
        for row, ids in class_ids.items():
            if len(ids) != 1:
                raise KimCNNError(
                    f"This model gives each text one label; got {row!r}. "
                    "Keep one label in each row, or train with --multi-label."
                )
        return np.array([class_ids[row][0] for row in row_labels], dtype=np.int32)

    check_label_cells(len(row_labels), len(classes))
    targets = np.zeros((len(row_labels), len(classes)), dtype=np.uint8)
    for index, row in enumerate(row_labels):
        known_ids = [class_id for class_id in class_ids[row] if class_id != UNSEEN]
        targets[index, known_ids] = 1
    return targets


def check_scorable(row_labels: Sequence[RowLabels], classes: Sequence[Label]) -> list[Label]:
    """Refuse labels that plainly belong to another task, and return those not in `classes`."""
    unseen = unseen_labels(row_labels, classes)
    num_distinct = len(distinct_classes(row_labels))
    are_all_unseen = bool(unseen) and len(unseen) == num_distinct
    if are_all_unseen or len(unseen) > MAX_UNSEEN:
        raise KimCNNError(
            f"The labels to score must be the model's, such as {list(classes[:5])}; "
            f"got {unseen[:5]}. Check the label column."
        )
    return unseen


def distinct_classes(row_labels: Iterable[RowLabels]) -> list[Label]:
    """Return one spelling of each class that some rows have, in order of first appearance."""
    distinct_rows = dict.fromkeys(row_labels)
    return [
        *{label_key(label): label for row in distinct_rows for label in labels_of(row)}.values()
    ]


def unseen_labels(row_labels: Iterable[RowLabels], classes: Iterable[Label]) -> list[Label]:
    """Return those of the rows' `distinct_classes` that are not among `classes`."""
    class_keys = set(map(label_key, classes))
    return [label for label in distinct_classes(row_labels) if label_key(label) not in class_keys]


def listed(labels: Sequence[object], count: int = LABELS_SHOWN) -> str:
    """Return the first few of some labels for a message, and the number of the others."""
    shown = ", ".join(map(str, labels[:count]))
    return f"{shown} and {len(labels) - count:,} more" if len(labels) > count else shown


def check_label_cells(num_rows: int, num_classes: int) -> None:
    """Refuse multi-label data whose matrix of labels would be too large."""
    if num_rows * num_classes > MAX_LABEL_CELLS:
        raise KimCNNError(
            f"In multi-label data, rows times classes may be at most {MAX_LABEL_CELLS:,}; got "
            f"{num_rows:,} by {num_classes:,}. Use a sample, or merge the rarest classes."
        )


def find_class(classes: Sequence[Label], name: Label, flag: str) -> Label:
    """Return the class that the user named for `flag`, in its own spelling and type."""
    for label in classes:
        if label_key(label) == label_key(name):
            return label
    raise KimCNNError(f"{flag} must be one of the classes, {listed(classes)}; got {name!r:.80}.")
