"""Add a model's predictions to an Arrow batch, with no Python object for each row."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from kimcnn_tf.data.files.columns import PREDICTED_LABEL, PREDICTED_SCORE, column_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.rules import PROBABILITY, require
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model
from kimcnn_tf.tables.texts import check_text_columns, choose_text_columns, join_texts

PREDICTED_LABELS = "predicted_labels"
_MAX_PROBABILITIES = 2**22  # rows times classes that are held at once, whatever a batch's size
_INT64_RANGE = range(-(2**63), 2**63)


def prediction_fields(model: Model) -> list[pa.Field]:
    """Return the columns that hold this model's predictions."""
    label_type = _class_array(model).type
    fields = [pa.field(PREDICTED_LABEL, label_type), pa.field(PREDICTED_SCORE, pa.float32())]
    if model.settings.multi_label:
        fields.append(pa.field(PREDICTED_LABELS, pa.list_(label_type)))
    return fields


def output_schema(schema: pa.Schema, model: Model) -> pa.Schema:
    """Return the input's columns, and then those of the predictions.

    An input column with the name of a prediction, in any letter case, gets the prefix `input_`.
    """
    added = prediction_fields(model)
    added_keys = {column_key(field.name) for field in added}
    taken_keys = added_keys | set(map(column_key, schema.names))
    kept = []
    for field in schema:
        name = field.name
        if column_key(name) in added_keys:
            while column_key(name) in taken_keys:
                name = f"input_{name}"
            taken_keys.add(column_key(name))
        kept.append(field.with_name(name))
    return pa.schema(kept + added, metadata=_renamed_metadata(schema, kept))


def _renamed_metadata(schema: pa.Schema, fields: Sequence[pa.Field]) -> dict[bytes, bytes] | None:
    """Return the schema's metadata for the same columns, where some may have new names."""
    new_names = {old.name: new.name for old, new in zip(schema, fields, strict=True)}
    if all(old == new for old, new in new_names.items()):
        return schema.metadata
    # pandas restores the index and the types by name. Any other library's metadata is dropped.
    pandas = schema.pandas_metadata
    if pandas is None:
        return None
    for column in pandas["columns"]:
        old_name = column.get("field_name")
        if new_names.get(old_name, old_name) != old_name:
            column.update(name=new_names[old_name], field_name=new_names[old_name])
    pandas["index_columns"] = [
        new_names.get(index, index) if isinstance(index, str) else index  # a range is an object
        for index in pandas["index_columns"]
    ]
    return {b"pandas": json.dumps(pandas).encode()}


def predict_batch(
    predictor: Predictor,
    batch: pa.RecordBatch,
    text_columns: Sequence[str],
    threshold: float | None = None,
) -> pa.RecordBatch:
    """Return the batch with its predictions, in the columns of `output_schema`.

    Where the text is null, so is every prediction. Where the model abstains, the label is null,
    the score is given, and a multi-label model's list is empty.

    Args:
        predictor: The model.
        batch: The rows. Their columns are shared with the result, and not copied.
        text_columns: The names of the columns that are joined into each row's text.
        threshold: Abstain when the top score is below this. None means the model's own threshold.
    """
    check_text_columns(batch.schema, text_columns)
    texts = join_texts([batch.column(name) for name in text_columns])
    return add_predictions(predictor, batch, texts, threshold)


def predict_table(
    predictor: Predictor,
    table: object,
    text_column: str | Sequence[str] | None,
    threshold: float | None = None,
) -> pa.Table:
    """Return what `predict_batch` does, for any table with Arrow's C stream interface."""
    if not hasattr(table, "__arrow_c_stream__"):
        raise KimCNNError(
            f"table must be a pandas, polars, Arrow or DuckDB table; got a {type(table).__name__}. "
            "Collect a lazy table first, and give a list of texts to `classify`."
        )
    try:
        reader = pa.RecordBatchReader.from_stream(table)
    except (pa.ArrowException, ValueError) as error:
        raise KimCNNError(
            "table must be a whole table, whose columns each have their own name and one type, "
            f"and whose strings are valid Unicode; Arrow refused this {type(table).__name__} "
            f"({error}). Mend that, or give a single column of texts to `classify`."
        ) from error
    own_columns = predictor.model.text_columns
    text_columns = choose_text_columns(text_column, own_columns, reader.schema.names)
    check_text_columns(reader.schema, text_columns)
    batches = [predict_batch(predictor, batch, text_columns, threshold) for batch in reader]
    return pa.Table.from_batches(batches, output_schema(reader.schema, predictor.model))


def add_predictions(
    predictor: Predictor, batch: pa.RecordBatch, texts: pa.Array, threshold: float | None
) -> pa.RecordBatch:
    """Return what `predict_batch` does, given each row's text as `join_texts` returns it."""
    model = predictor.model
    if threshold is None:
        threshold = model.abstain_threshold or 0.0
    require("threshold", threshold, PROBABILITY)
    classes = _class_array(model)
    step = max(1, _MAX_PROBABILITIES // len(classes))
    parts = [
        _predict_texts(predictor, texts.slice(start, step), classes, threshold)
        for start in range(0, len(texts), step)
    ]
    if parts:
        added = [pa.concat_arrays(column) for column in zip(*parts, strict=True)]
    else:
        added = [pa.array([], field.type) for field in prediction_fields(model)]
    schema = output_schema(batch.schema, model)
    return pa.RecordBatch.from_arrays(batch.columns + added, schema=schema)


def _predict_texts(
    predictor: Predictor, texts: pa.Array, classes: pa.Array, threshold: float
) -> list[pa.Array]:
    """Return an array for each of the `prediction_fields`."""
    probabilities = _probabilities(predictor, texts)
    top_classes = probabilities.argmax(axis=1)
    top_scores = probabilities[np.arange(len(texts)), top_classes]
    is_null = texts.is_null().to_numpy(zero_copy_only=False)
    # In float32, the threshold would be rounded, and a row could differ from `classify`'s.
    has_label = (top_scores.astype(np.float64) >= threshold) & ~is_null
    columns = [
        classes.take(pa.array(top_classes, mask=~has_label)),
        pa.array(top_scores, pa.float32(), mask=is_null),
    ]
    if predictor.model.settings.multi_label:
        applies = predictor.decide(probabilities) & has_label[:, np.newaxis]
        rows, class_ids = np.nonzero(applies)
        likeliest_first = np.lexsort((-probabilities[rows, class_ids], rows))
        labels = classes.take(class_ids[likeliest_first])
        offsets = np.searchsorted(rows, np.arange(len(texts) + 1)).astype(np.int32)
        columns.append(pa.ListArray.from_arrays(offsets, labels, mask=pa.array(is_null)))
    return columns


def _probabilities(predictor: Predictor, texts: pa.Array) -> np.ndarray:
    """Return the probabilities [texts, classes], read straight from the array's own buffers."""
    _, offset_buffer, data_buffer = texts.buffers()
    all_offsets = np.frombuffer(offset_buffer, np.int64, count=texts.offset + len(texts) + 1)
    data = np.frombuffer(data_buffer or b"", np.uint8)
    return predictor.probabilities_utf8(data, all_offsets[texts.offset :])


def _class_array(model: Model) -> pa.Array:
    """Return the classes in their own type, or as strings if they have several types."""
    types = set(map(type, model.classes))
    if types == {bool}:
        return pa.array(model.classes, pa.bool_())
    if types == {float}:
        return pa.array(model.classes, pa.float64())
    if types == {int} and all(label in _INT64_RANGE for label in model.classes):
        return pa.array(model.classes, pa.int64())
    return pa.array(map(str, model.classes), pa.string())
