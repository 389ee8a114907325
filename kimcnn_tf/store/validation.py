"""Checking the values of a model that was read from a folder.

Matching checksums only show that a folder is as its writer left it. `Model` itself checks the
shapes, on which compiled code relies. The checks here take a pass over the weights, so they run
once, as the model loads.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kimcnn_tf.config import MODES, RECIPES
from kimcnn_tf.rules import BOOLEAN, POSITIVE, PROBABILITY, STRING, integer
from kimcnn_tf.store.model import Model, Table, TextProfile


def validate(model: Model, table: Table | None) -> None:
    """Raise ValueError, with a clause that names the fault, unless every value makes sense."""
    num_classes = len(model.classes)
    is_valid_field = {
        "list of classes": _is_tuple_of(model.classes, _is_label),
        "vocabulary": _is_tuple_of(model.vocabulary, lambda word: isinstance(word, str)),
        "recipe": model.settings.recipe in RECIPES,
        "trained_mode": model.trained_mode in (tuple(MODES) if model.settings.small else (None,)),
        "temperature": POSITIVE.holds(model.temperature),
        "list of thresholds": model.thresholds is None
        or _is_tuple_of(model.thresholds, PROBABILITY.holds),
        "threshold for abstaining": model.abstain_threshold is None
        or PROBABILITY.holds(model.abstain_threshold),
        "matrix_labels": BOOLEAN.holds(model.matrix_labels),
        "number of words for spelling": integer(0, len(model.vocabulary)).holds(
            model.num_spelling_words
        ),
        "linear_bias": model.linear_bias is None
        or (_is_tuple_of(model.linear_bias, _is_finite) and len(model.linear_bias) == num_classes),
        "map of labels": _is_tuple_of(model.label_map, _is_map_entry),
        "list of text columns": _is_tuple_of(model.text_columns, STRING.holds),
        "list of label columns": _is_tuple_of(model.label_columns, STRING.holds),
        "rejects_out_of_scope": BOOLEAN.holds(model.rejects_out_of_scope),
        "other_class": model.other_class in (None, *model.classes),
        "profile": model.profile is None or _is_profile(model.profile),
        "list of training texts": model.trained_on is None or _is_sorted_list(model.trained_on),
    }
    for field, is_valid in is_valid_field.items():
        if not is_valid:
            raise ValueError(f"its {field} has a wrong type or value")
    if len(set(model.classes)) < num_classes:
        raise ValueError("one of its classes occurs twice")
    if num_classes < (1 if model.settings.multi_label else 2):
        raise ValueError("it has too few classes")

    arrays = [*model.weights.arrays, *(model.weights.linear or ()), *(table or ())]
    for array in arrays:
        if array.dtype.kind == "f" and not _all_finite(array):
            raise ValueError("one of its weights is NaN or infinite")


def _is_tuple_of(values: Any, is_valid: Callable[[Any], bool]) -> bool:
    return isinstance(values, tuple) and all(map(is_valid, values))


def _is_label(value: Any) -> bool:
    return isinstance(value, str) or _is_finite(value)


def _is_map_entry(entry: Any) -> bool:
    if not isinstance(entry, tuple) or len(entry) != 2:
        return False
    old, new = entry
    return _is_label(old) and (new is None or _is_label(new))


def _is_profile(profile: TextProfile) -> bool:
    are_measures = [
        _is_tuple_of(values, _is_finite) and len(values) == 3 and min(values) >= 0
        for values in (profile.means, profile.variances)
    ]
    return integer(1).holds(profile.num_texts) and all(are_measures)


def _is_finite(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _is_sorted_list(array: np.ndarray) -> bool:
    return array.ndim == 1 and array.dtype == np.int64 and bool((array[:-1] <= array[1:]).all())


def _all_finite(array: np.ndarray) -> bool:
    """Return whether every number is finite. NaN spreads to both ends, so no copy is needed."""
    return bool(np.isfinite(array.min(initial=0)) and np.isfinite(array.max(initial=0)))
