"""Add a model's predictions to an Arrow batch, with no Python object for each row."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.layout import (
    CLASS_SCORE,
    PREDICTED_LABEL,
    PREDICTED_LABELS,
    PREDICTED_SCORE,
    names_beside,
)
from kimcnn_tf.runtime.predictions import Answers
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Model

# Whatever a column's type, its texts are scored as this one: bytes with 64-bit offsets.
TEXT_TYPE = pa.large_binary()
_STRING_TYPES = (
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
    pa.null(),  # what a column without any value is given
)
_MAX_PROBABILITIES = 2**22  # rows times classes that are held at once, whatever a batch's size
_MAX_NAMES_SHOWN = 30  # keeps the error about a wide table readable
INT64_RANGE = range(-(2**63), 2**63)
_SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
_SPARK_TYPES = {
    pa.string(): "string",
    pa.bool_(): "boolean",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
}


def predict_table(
    predictor: Predictor,
    table: object,
    text_column: str | Sequence[str] | None,
    threshold: float | None = None,
    with_scores: bool = False,
) -> pa.Table:
    """Return a table's columns, which are shared and not copied, and then their predictions.

    The table may be anything with Arrow's C stream interface.
    """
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
    text_columns = choose_text_columns(text_column, predictor.model, reader.schema.names)
    for field in map(reader.schema.field, text_columns):
        if not holds_texts(field.type):
            raise text_type_error(field.name, field.type)
    schema = output_schema(reader.schema, predictor.model, with_scores)
    batches = []
    for batch in reader:
        texts = join_texts([batch.column(name) for name in text_columns])
        columns = batch.columns + prediction_columns(predictor, texts, threshold, with_scores)
        batches.append(pa.RecordBatch.from_arrays(columns, schema=schema))
    return pa.Table.from_batches(batches, schema)


def prediction_columns(
    predictor: Predictor, texts: pa.Array, threshold: float | None, with_scores: bool = False
) -> list[pa.Array]:
    """Return an array for each of the `prediction_fields`.

    Where the text is null, so is every prediction. Where the model abstains, the label is null,
    the score is given, and a multi-label model's list is empty.

    Args:
        predictor: The model.
        texts: Each row's text, as `join_texts` returns it.
        threshold: One to use in place of the model's own.
    """
    model = predictor.model.with_threshold(threshold)
    if not len(texts):
        return [pa.array([], field.type) for field in prediction_fields(model, with_scores)]
    classes = _class_array(model)
    step = max(1, _MAX_PROBABILITIES // len(classes))
    parts = [
        _predict_texts(predictor, texts.slice(start, step), model, classes, with_scores)
        for start in range(0, len(texts), step)
    ]
    return [pa.concat_arrays(column) for column in zip(*parts, strict=True)]


def _predict_texts(
    predictor: Predictor, texts: pa.Array, model: Model, classes: pa.Array, with_scores: bool
) -> list[pa.Array]:
    _, offset_buffer, data_buffer = texts.buffers()
    all_offsets = np.frombuffer(offset_buffer, np.int64, count=texts.offset + len(texts) + 1)
    data = np.frombuffer(data_buffer or b"", np.uint8)
    probabilities = predictor.probabilities_utf8(data, all_offsets[texts.offset :])
    answers = Answers.of(model, probabilities)
    is_null = texts.is_null().to_numpy(zero_copy_only=False)
    columns = [
        classes.take(pa.array(answers.classes, mask=is_null | ~answers.has_label)),
        pa.array(answers.scores, pa.float32(), mask=is_null),
    ]
    if answers.applies is not None:
        applies = answers.applies & ~is_null[:, np.newaxis]
        rows, class_ids = np.nonzero(applies)
        likeliest_first = np.lexsort((-probabilities[rows, class_ids], rows))
        labels = classes.take(class_ids[likeliest_first])
        offsets = np.searchsorted(rows, np.arange(len(texts) + 1)).astype(np.int32)
        columns.append(pa.ListArray.from_arrays(offsets, labels, mask=pa.array(is_null)))
    if with_scores:
        columns += [pa.array(column, pa.float32(), mask=is_null) for column in probabilities.T]
    return columns


def prediction_fields(model: Model, with_scores: bool = False) -> list[pa.Field]:
    """Return the columns that hold this model's predictions."""
    label_type = _class_array(model).type
    fields = [pa.field(PREDICTED_LABEL, label_type), pa.field(PREDICTED_SCORE, pa.float32())]
    if model.settings.multi_label:
        fields.append(pa.field(PREDICTED_LABELS, pa.list_(label_type)))
    if with_scores:
        fields += [pa.field(CLASS_SCORE.format(label), pa.float32()) for label in model.classes]
    return fields


def _class_array(model: Model) -> pa.Array:
    """Return the classes in their own type, or as strings if they have several types."""
    types = set(map(type, model.classes))
    are_integers = types == {int} and all(label in INT64_RANGE for label in model.classes)
    if are_integers or types in ({bool}, {float}):
        return pa.array(model.classes)
    return pa.array(map(str, model.classes), pa.string())


def output_schema(schema: pa.Schema, model: Model, with_scores: bool = False) -> pa.Schema:
    """Return the input's columns, and then those of the predictions.

    An input column with the name of a prediction, in any letter case, gets the prefix `input_`.
    """
    added = prediction_fields(model, with_scores)
    names = names_beside(schema.names, [field.name for field in added])
    fields = [field.with_name(name) for field, name in zip(schema, names, strict=True)] + added
    new_names = dict(zip(schema.names, names, strict=True))

    # pandas and Spark trust their own description of the columns over the table's real schema.
    metadata = dict(schema.metadata or {})
    if names != schema.names:
        metadata.pop(b"huggingface", None)
    if b"pandas" in metadata:
        metadata[b"pandas"] = _pandas_metadata(schema.pandas_metadata, new_names)
    if _SPARK_SCHEMA_KEY in metadata:
        described = json.loads(metadata.pop(_SPARK_SCHEMA_KEY))["fields"]
        own = {new_names.get(field["name"]): field for field in described}
        spark_fields = [
            own.get(each.name, spark_field(each)) | {"name": each.name} for each in fields
        ]
        if all(field["type"] for field in spark_fields):
            metadata[_SPARK_SCHEMA_KEY] = json.dumps({"type": "struct", "fields": spark_fields})
    return pa.schema(fields, metadata=metadata or None)


def _pandas_metadata(pandas: dict[str, Any], new_names: dict[str, str]) -> str:
    """Return pandas' description of its index and its types, for columns with these new names."""
    for column in pandas["columns"]:
        old_name = column.get("field_name")
        if new_names.get(old_name, old_name) != old_name:
            column.update(name=new_names[old_name], field_name=new_names[old_name])
    pandas["index_columns"] = [
        new_names.get(index, index) if isinstance(index, str) else index  # a range is an object
        for index in pandas["index_columns"]
    ]
    # Labels of columns that were numbers or tuples cannot be restored beside the new names.
    if [each.get("pandas_type") for each in pandas.get("column_indexes", ())] != ["unicode"]:
        pandas["column_indexes"] = []
    return json.dumps(pandas)


def spark_field(field: pa.Field) -> dict[str, Any]:
    """Return a column as Spark's JSON has it. Its type is None unless a prediction may have it."""
    kind: Any = _SPARK_TYPES.get(field.type)
    if pa.types.is_list(field.type) and field.type.value_type in _SPARK_TYPES:
        item_type = _SPARK_TYPES[field.type.value_type]
        kind = {"type": "array", "elementType": item_type, "containsNull": True}
    return {"name": field.name, "type": kind, "nullable": True, "metadata": {}}


def choose_text_columns(
    requested: str | Sequence[str] | None, model: Model, names: Sequence[str]
) -> list[str]:
    """Return the columns that a caller named, or else a model's own if the table has any."""
    if requested is None:
        requested = model.text_columns if set(model.text_columns) & set(names) else "text"
    chosen = list(map(str, requested)) if isinstance(requested, list | tuple) else [str(requested)]
    if not chosen:
        raise KimCNNError("text_column must name a column; got an empty list.")
    for name in chosen:
        if names.count(name) != 1:
            raise KimCNNError(
                f"text_column must be the name of one column; got {name!r:.60}. "
                f"The table's columns are {names[:_MAX_NAMES_SHOWN]}."
            )
    return chosen


def text_type_error(name: str, kind: object) -> KimCNNError:
    """Return the error for a text column whose type holds no strings."""
    return KimCNNError(
        f"The column {name!r:.60} must hold strings; got {kind}. "
        "Choose another text_column, or cast this one."
    )


def holds_texts(kind: pa.DataType) -> bool:
    """Return whether a column of this type holds strings or bytes, in any of Arrow's layouts."""
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _STRING_TYPES


def join_texts(columns: Sequence[pa.Array]) -> pa.Array:
    """Return each row's text, with a line for each filled column. It is null if all of them are."""
    return functools.reduce(_join_pair, map(_as_bytes, columns))


def _as_bytes(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        # Arrow cannot take from string views, which are what polars's categories are.
        return _as_bytes(column.dictionary).take(column.indices)
    if not len(column):  # nor can it cast views that have no buffers
        return pa.array([], TEXT_TYPE)
    return column.cast(TEXT_TYPE)


def _join_pair(first: pa.Array, second: pa.Array) -> pa.Array:
    empty = pa.scalar(b"", TEXT_TYPE)
    line_break = pa.scalar(b"\n", TEXT_TYPE)
    are_both_filled = pc.and_(pc.not_equal(first, empty), pc.not_equal(second, empty))
    separators = pc.if_else(are_both_filled, line_break, empty)
    joined = pc.binary_join_element_wise(first, second, separators)  # null if either one is
    return pc.coalesce(joined, first, second)
