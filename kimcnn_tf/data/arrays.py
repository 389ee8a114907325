"""Texts and labels as Python programs hold them: lists, NumPy arrays and pandas objects."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import Label, RowLabels, are_indicator_rows, label_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.text.texts import Text

_GROUPS = (list, tuple, set, frozenset, np.ndarray)


def as_texts(texts: Any, name: str = "texts") -> list[Text]:
    if type(texts) is not list:
        texts = list(_column(texts, name))
    if not set(map(type, texts)) <= {str}:  # the usual case is checked without a Python loop
        for row, text in enumerate(texts):
            if not isinstance(text, str | bytes):
                raise KimCNNError(
                    f"Every text must be a string; got {text!r:.40} at position {row}. "
                    "Drop or fill the missing values."
                )
    return texts


def each_text(texts: Any, name: str) -> Iterator[Text]:
    """Likewise, one at a time, so that a generator is never held whole."""
    rows = iter(_column(texts, name))
    while batch := list(itertools.islice(rows, 10_000)):
        yield from as_texts(batch)


def as_classes(classes: Any) -> tuple[Label, ...]:
    labels = tuple(_label(value, row) for row, value in enumerate(_column(classes, "classes")))
    if len(set(map(label_key, labels))) < len(labels):
        raise KimCNNError(f"Classes must all differ; got {list(labels[:10])}. Name each once.")
    return labels


def as_weights(weights: Any, count: int) -> np.ndarray:
    try:
        array = np.asarray(weights, np.float32)
    except (TypeError, ValueError):
        array = np.zeros(0, np.float32)
    if array.shape != (count,) or not (np.isfinite(array) & (array >= 0)).all() or not array.any():
        raise KimCNNError(
            f"sample_weight must be a number of 0 or more for each of the {count:,} texts, and not "
            f"all 0; got {weights!r:.60}."
        )
    return array / array[array > 0].mean()  # Adadelta's steps depend on the scale of the loss


def indicator_matrix(labels: Any) -> np.ndarray | None:
    """`labels` as an array, if they have scikit-learn's multi-label form: 0 or 1 for each class."""
    if len(getattr(labels, "shape", ())) == 2:
        matrix = labels.toarray() if hasattr(labels, "toarray") else np.asarray(labels)
        return matrix if matrix.shape[1] > 1 else None
    is_nested = isinstance(labels, Collection) and all(isinstance(y, _GROUPS) for y in labels)
    return np.array(list(labels)) if is_nested and are_indicator_rows(list(labels)) else None


def as_examples(texts: Any, labels: Any, classes: Sequence[Label] | None = None) -> Examples:
    """`classes` are those of the model, if there is one yet, that the labels must suit."""
    matrix = indicator_matrix(labels)
    if classes is not None and matrix is not None and list(classes) != [*range(matrix.shape[1])]:
        raise KimCNNError(
            f"The columns of a matrix of labels are the classes 0 to {matrix.shape[1] - 1}; the "
            f"model has {len(classes)}, such as {list(classes[:5])}. Give the labels in the form "
            "that it was trained on."
        )
    answers = list(_answers(labels))
    examples = Examples.collect((text, "") for text in as_texts(texts))
    if len(examples) != len(answers) or not answers:
        raise KimCNNError(
            f"There must be texts, and a label for each; got {len(examples):,} texts and "
            f"{len(answers):,} labels."
        )
    return Examples(examples.texts, answers)


def _column(values: Any, name: str) -> Iterable[Any]:
    shape = getattr(values, "shape", None)
    if shape is not None and len(shape) == 2 and shape[1] == 1:
        return np.asarray(values)[:, 0]
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        advice = "Wrap a single one in [ ], or read a file's lines first."
        raise KimCNNError(f"{name} must be a list; got {values!r:.40}. {advice}")
    if shape is not None and len(shape) != 1:
        raise KimCNNError(f"{name} must be one column; got shape {shape}. Select the column.")
    return values


def _answers(labels: Any) -> Iterator[RowLabels]:
    if (matrix := indicator_matrix(labels)) is not None:
        if not np.isin(matrix, (0, 1)).all():
            raise KimCNNError(
                "A matrix of labels must hold only 0 and 1; got other values. "
                "Pass a list of labels for each text instead."
            )
        yield from (tuple(np.flatnonzero(row).tolist()) for row in matrix)
        return
    for row, value in enumerate(_column(labels, "labels")):
        if isinstance(value, _GROUPS):
            yield tuple(sorted((_label(item, row) for item in value), key=str))
        else:
            yield _label(value, row)


def _label(value: Any, row: int) -> Label:
    value = value.item() if isinstance(value, np.generic) else value
    value = value.decode() if isinstance(value, bytes) else value
    is_whole = isinstance(value, float) and math.isfinite(value) and value.is_integer()
    if is_whole or isinstance(value, int) or (isinstance(value, str) and value.strip()):
        return value
    raise KimCNNError(
        f"Every label must be a string or an integer; got {value!r:.40} at position {row}. "
        "Drop or fill the missing values."
    )
