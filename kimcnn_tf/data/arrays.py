"""Check and convert texts and labels given as lists, or NumPy, pandas, polars or Arrow columns."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kimcnn_tf.data.classes import ClassNames, LabelMap
from kimcnn_tf.data.dates import parse_times
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import (
    Label,
    RowLabels,
    are_indicator_rows,
    distinct_labels,
    find_classes,
    label_key,
)
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.text.texts import Text, without_surrogates

_LABEL_CONTAINERS = (list, tuple, set, frozenset, np.ndarray)  # what may hold one row's labels
_TEXTS_PER_CHECK = 10_000  # enough to check quickly, and few enough to hold in memory

_MISSING_CELLS = ("None", "nan", "NaT", "<NA>")


def as_texts(texts: Any, name: str = "texts") -> list[Text]:
    """Return one column of strings or bytes as a list. Errors call the argument `name`."""
    if type(texts) is not list:
        texts = list(_as_column(texts, name))
    if set(map(type, texts)) <= {str}:  # the usual case is checked without a Python loop
        return texts
    for position, text in enumerate(texts):
        if not isinstance(text, str | bytes):
            raise KimCNNError(
                f"Every text must be a string; got {text!r:.40} at position {position}. "
                "Drop or fill the missing values."
            )
    return texts


def iter_texts(texts: Any, name: str) -> Iterator[Text]:
    """Yield texts checked as by `as_texts`, without holding a whole generator in memory."""
    remaining = iter(_as_column(texts, name))
    while batch := list(itertools.islice(remaining, _TEXTS_PER_CHECK)):
        yield from as_texts(batch)


def as_classes(classes: Any) -> tuple[Label, ...]:
    """Return a column of class names as a tuple, and refuse a class that is named twice."""
    column = _as_column(classes, "classes")
    labels = tuple(_as_label(value, position) for position, value in enumerate(column))
    distinct_keys = {label_key(label) for label in labels}
    if len(distinct_keys) < len(labels):
        raise KimCNNError(
            "Classes must all differ, in more than letter case or spacing; "
            f"got {list(labels[:10])}. Name each once."
        )
    return labels


def as_label_map(new_by_old: Mapping[Any, Any]) -> LabelMap:
    """Return the map of a dict from old labels to new ones, in which None retires a class."""
    return LabelMap.of(
        (_as_label(old, position), None if new in (None, "") else _as_label(new, position))
        for position, (old, new) in enumerate(new_by_old.items())
    )


def as_weights(weights: Any, count: int) -> np.ndarray:
    """Return the sample weights of `count` texts, scaled so that the positive ones average 1."""
    try:
        array = np.asarray(weights, np.float32)
    except (TypeError, ValueError):
        array = np.zeros(0, np.float32)  # refused below
    are_valid = np.isfinite(array) & (array >= 0)
    if array.shape != (count,) or not are_valid.all() or not array.any():
        raise KimCNNError(
            f"sample_weight must be a number of 0 or more for each of the {count:,} texts, and not "
            f"all 0; got {weights!r:.60}."
        )
    return array / array[array > 0].mean()  # Adadelta's steps depend on the scale of the loss


def as_cells(values: Any, name: str, count: int) -> np.ndarray:
    """Return a value for each text as a table would spell it. A missing one is empty."""
    cells = [str(value).strip() for value in _as_column(values, name)]
    if len(cells) != count:
        raise KimCNNError(f"{name} needs a value for each of {count:,} texts; got {len(cells):,}.")
    return np.array(["" if cell in _MISSING_CELLS else cell for cell in cells], object)


def indicator_matrix(labels: Any) -> np.ndarray | None:
    """Return `labels` as a [rows, classes] array, or None if they have another form.

    This is scikit-learn's form for multi-label data, with a 0 or 1 for each class.
    """
    labels = _python_values(labels)
    if len(getattr(labels, "shape", ())) == 2:
        is_sparse = hasattr(labels, "toarray")
        matrix = labels.toarray() if is_sparse else np.asarray(labels)
        if matrix.shape[1] > 1:
            return matrix
        return None
    if not isinstance(labels, Collection):
        return None
    is_nested = all(isinstance(row, _LABEL_CONTAINERS) for row in labels)
    if is_nested and are_indicator_rows(list(labels)):
        return np.array(list(labels))
    return None


def as_examples(
    texts: Any, labels: Any, classes: Sequence[Label] | None = None, may_be_empty: bool = False
) -> Examples:
    """Check texts and their labels, and return them as `Examples`.

    Args:
        texts: One column of strings.
        labels: A label or a list of labels for each text, or an indicator matrix.
        classes: The classes of the model, if there is one yet. An indicator matrix must have
            a column for each.
        may_be_empty: Whether there may be no rows, as in a run from class names.
    """
    labels = _python_values(labels)
    matrix = indicator_matrix(labels)
    if classes is not None and matrix is not None:
        _check_matrix_columns(matrix, classes)
    row_labels = _as_row_labels(labels, matrix)
    unlabelled = Examples.collect((text, "") for text in as_texts(texts))
    if len(unlabelled) != len(row_labels) or not (row_labels or may_be_empty):
        raise KimCNNError(
            f"There must be texts, and a label for each; got {len(unlabelled):,} texts and "
            f"{len(row_labels):,} labels."
        )
    return Examples(texts=unlabelled.texts, labels=row_labels)


def as_pair(pair: Any, name: str) -> tuple[Any, Any]:
    """Return the texts and the labels of an argument that must have both."""
    if not isinstance(pair, Collection) or len(pair) != 2:
        raise KimCNNError(f"{name} must be a pair (texts, labels); got {pair!r:.60}.")
    texts, labels = pair
    return texts, labels


def as_training_splits(
    train: tuple[Any, Any],
    dev: tuple[Any, Any] | None,
    sample_weight: Any,
    *,
    parent_classes: Sequence[Label] | None,
    may_be_empty: bool,
    has_class_names: bool,
    groups: Any = None,
    times: Any = None,
) -> tuple[Splits, Sequence[Label]]:
    """Check the pairs of texts and labels that `fit` takes, and return them with their classes."""
    texts, labels = train
    rows = as_examples(texts, labels, parent_classes, may_be_empty)
    if groups is not None:
        rows = replace(rows, groups=as_cells(groups, "groups", len(rows)))
    if times is not None:
        rows = replace(rows, times=parse_times(list(as_cells(times, "times", len(rows))), "times"))
    matrix = indicator_matrix(labels)
    classes: Sequence[Label]
    if matrix is not None:
        classes = list(range(matrix.shape[1]))
    elif has_class_names or not rows:
        classes = []  # they come from the names, or from the teacher
    elif parent_classes:
        classes = find_classes(rows.labels, parent_classes)
    else:
        # scikit-learn's scorers need each value of y in `classes_`, even one of weight 0.
        classes = distinct_labels(rows.labels)
    if sample_weight is not None:
        weights = as_weights(sample_weight, len(rows))
        # A row of weight 0 must not be held out to validate the model, either.
        rows = replace(rows, weights=weights).take(np.flatnonzero(weights))
    dev_rows = None
    if dev is not None:
        dev_rows = as_examples(*as_pair(dev, "dev"), None if matrix is None else classes)
    return Splits(name="texts", train=rows, dev=dev_rows), classes


def in_callers_form(y_pred: np.ndarray, classes: np.ndarray, as_matrix: bool) -> np.ndarray:
    """Return predictions as labels, as rows of 0 and 1, or as a list of labels for each text."""
    if y_pred.ndim == 1:
        return classes[y_pred]
    if as_matrix:
        return y_pred.astype(int)
    return np.fromiter((classes[row].tolist() for row in y_pred), object, count=len(y_pred))


def _check_matrix_columns(matrix: np.ndarray, classes: Sequence[Label]) -> None:
    """Refuse an indicator matrix unless the model's classes are its column numbers."""
    num_columns = matrix.shape[1]
    if list(classes) != list(range(num_columns)):
        raise KimCNNError(
            f"The columns of a matrix of labels are the classes 0 to {num_columns - 1}; the "
            f"model has {len(classes)} classes, such as {list(classes[:5])}. Give the labels in "
            "the form that it was trained on."
        )


def _as_column(values: Any, name: str) -> Iterable[Any]:
    """Return `values` as a flat iterable. A table with a single column gives that column."""
    values = _python_values(values)
    shape = getattr(values, "shape", None)
    if shape is not None and len(shape) == 2 and shape[1] == 1:
        return np.asarray(values)[:, 0]
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise KimCNNError(
            f"{name} must be a list; got {values!r:.40}. "
            "Wrap a single one in [ ], or read a file's lines first."
        )
    if shape is not None and len(shape) != 1:
        raise KimCNNError(f"{name} must be one column; got shape {shape}. Select the column.")
    return values


def _python_values(values: Any) -> Any:
    """Return an Arrow or polars column, or a table of one, as a list, and anything else as it is.

    Iterating over such a column would give the library's own scalars and lists.
    """
    library = type(values).__module__.partition(".")[0]
    if library not in ("pyarrow", "polars"):
        return values
    shape: Sequence[int] = getattr(values, "shape", ())
    if len(shape) == 2:
        if shape[1] != 1:
            return values
        values = values.column(0) if library == "pyarrow" else values.to_series()
    for method in ("to_pylist", "to_list"):
        if hasattr(values, method):
            return getattr(values, method)()
    return values


def _as_row_labels(labels: Any, matrix: np.ndarray | None) -> list[RowLabels]:
    """Return each row's label or tuple of labels. `matrix` is `indicator_matrix(labels)`."""
    if matrix is not None:
        if not np.isin(matrix, (0, 1)).all():
            raise KimCNNError(
                "A matrix of labels must hold only 0 and 1; got other values. "
                "Pass a list of labels for each text instead."
            )
        return [tuple(np.flatnonzero(row).tolist()) for row in matrix]

    row_labels: list[RowLabels] = []
    for position, value in enumerate(_as_column(labels, "labels")):
        if isinstance(value, _LABEL_CONTAINERS):
            checked = [_as_label(item, position) for item in value]
            row_labels.append(tuple(sorted(checked, key=str)))
        else:
            row_labels.append(_as_label(value, position))
    return row_labels


def _as_label(value: Any, position: int) -> Label:
    """Return `value` as a plain string or whole number, and refuse anything else."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if isinstance(value, str) and without_surrogates(value) != value:
        # A changed label would no longer match the caller's own.
        raise KimCNNError(
            f"Every label must be valid Unicode; got {value!r:.40} at position {position}. "
            "Remove its broken character, which may be half of an emoji."
        )
    is_whole_number = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    is_name = isinstance(value, str) and bool(value.strip())
    if is_whole_number or is_name:
        return value
    raise KimCNNError(
        f"Every label must be a string or an integer; got {value!r:.40} at position {position}. "
        "Drop or fill the missing values."
    )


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
