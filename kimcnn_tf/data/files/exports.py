"""Recognise the exports of labelling tools, and flatten those that nest their annotations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kimcnn_tf.data.files.cells import NumberedRecord, Record
from kimcnn_tf.data.files.columns import Columns, column_key
from kimcnn_tf.data.streaming import peek
from kimcnn_tf.errors import KimCNNError

# The names of the tools' own columns, as `column_key` spells them.
ANNOTATOR_COLUMNS = ("annotator", "annotator id", "session id")
STATUS_COLUMNS = ("answer", "was cancelled", "status")  # these say whether a row counts
_RECORD_KEEPING_COLUMNS = ("id", "annotation id", "lead time", "created at", "updated at")
TOOL_COLUMNS = ANNOTATOR_COLUMNS + STATUS_COLUMNS + _RECORD_KEEPING_COLUMNS

RESPONSES_FIELD = "responses"  # flattening puts the labels here, apart from the task's own fields
_KEPT_STATUSES = ("accept", "false", "completed")  # "false" is Label Studio's `was_cancelled`

Flatten = Callable[[Record], Iterator[Record]]


class Export(NamedTuple):
    """One kind of file that a labelling tool exports.

    Attributes:
        tool: The tool's name, for messages.
        signature: The columns that together identify this kind of file.
        dropped_statuses: The values of the status column for which a row is left out.
        label_column: The column of the labels, if the tool fixes it.
        json_only: Whether a table with the same columns is just an ordinary table.
        one_label_per_row: Whether a text with several labels has a row for each.
        flatten: If annotations are nested in a record, a function that yields a record for each.
    """

    tool: str
    signature: tuple[str, ...]
    dropped_statuses: tuple[str, ...] = ()
    label_column: str | None = None
    json_only: bool = False
    one_label_per_row: bool = False
    flatten: Flatten | None = None


def _flatten_label_studio(task: Record) -> Iterator[Record]:
    """Yield a record for each annotation of a task, or one without labels if it has none."""
    for annotation in task["annotations"] or [{"result": []}]:
        responses = {}
        for result in annotation["result"]:
            value = result.get("value", {})
            taxonomy_paths = ["/".join(path) for path in value.get("taxonomy", ())]
            labels = value.get("choices") or value.get("rating") or taxonomy_paths
            if labels:
                responses[result["from_name"]] = {"choices": labels}
        yield {
            "id": task.get("id"),
            **task["data"],
            "annotator": str(annotation.get("completed_by")),
            "was_cancelled": annotation.get("was_cancelled"),
            RESPONSES_FIELD: responses,
        }


def _flatten_argilla(record: Record) -> Iterator[Record]:
    """Yield a record for each user who responded, or one without labels if none did."""
    responses_by_user: dict[str, Record] = defaultdict(dict)
    for question, responses in record["responses"].items():
        for response in responses or ():
            responses_by_user[response["user_id"]][question] = {"choices": response["value"]}
    if not responses_by_user:
        responses_by_user[""] = {}
    for user, responses in responses_by_user.items():
        yield {
            **record["fields"],
            "id": record.get("id"),
            "annotator": user,
            "status": record.get("status"),
            RESPONSES_FIELD: responses,
        }


# The first entry that fits a file is taken.
EXPORTS = (
    Export(
        tool="Label Studio",
        signature=("data", "annotations"),
        dropped_statuses=("true",),
        flatten=_flatten_label_studio,
    ),
    Export(
        tool="Label Studio",  # its JSON-MIN
        signature=("annotator", "id"),
        dropped_statuses=("true",),
        json_only=True,
    ),
    Export(tool="Label Studio", signature=("annotator", "lead time"), dropped_statuses=("true",)),
    Export(
        tool="Prodigy",
        signature=("answer", "accept"),
        dropped_statuses=("reject", "ignore"),
        label_column="accept",
    ),
    Export(
        tool="Prodigy",
        signature=("answer", "label"),
        dropped_statuses=("reject", "ignore"),
        one_label_per_row=True,
    ),
    Export(
        tool="Argilla",
        signature=("fields", "responses"),
        dropped_statuses=("discarded",),
        flatten=_flatten_argilla,
    ),
    Export(tool="spaCy", signature=("cats",), label_column="cats", json_only=True),
    Export(tool="doccano", signature=("label", "comments", "id")),  # `label_cells` splits its a#b
)


def flatten_annotations(
    records: Iterator[NumberedRecord], labelled: bool, source: str
) -> tuple[Export | None, Iterator[NumberedRecord]]:
    """Return the export that nests annotations as the first record does, and the flat records.

    Other files give None, and their records unchanged. Unless the file is read as `labelled`,
    each task gives one record, however many annotations it has.
    """
    sample, records = peek(records, 1)
    fields = {name for _, record in sample for name in record}
    for export in EXPORTS:
        if export.flatten and fields.issuperset(export.signature):
            return export, _flatten_each(records, export.flatten, labelled, source)
    return None, records


def _flatten_each(
    records: Iterator[NumberedRecord], flatten: Flatten, labelled: bool, source: str
) -> Iterator[NumberedRecord]:
    for number, record in records:
        try:
            annotations = list(flatten(record))
        except (LookupError, TypeError, AttributeError) as error:
            raise KimCNNError(
                f"{source}, record {number}, is damaged ({error!r}). "
                "Remove it, or export the file again."
            ) from None
        if not labelled:
            annotations = annotations[:1]
        for annotation in annotations:
            yield number, annotation


def identify_export(
    columns: Columns, file_format: str, flattened: Export | None
) -> tuple[Export | None, int | None]:
    """Return the export that has these columns, if any, and its status column, if any.

    `flattened` is the export that `flatten_annotations` has already recognised.
    """
    if flattened:
        return flattened, _status_column(columns, flattened)
    keys = {column_key(name) for name in columns.names}
    is_json = file_format in ("json", "jsonl")
    for export in EXPORTS:
        if not keys.issuperset(export.signature) or (export.json_only and not is_json):
            continue
        status_column = _status_column(columns, export)
        # A column called "answer" that holds no statuses just answers a question.
        if status_column is not None or "answer" not in export.signature:
            return export, status_column
    return None, None


def _status_column(columns: Columns, export: Export) -> int | None:
    """Return the first column that is named like a status and holds one of the tool's."""
    statuses = _KEPT_STATUSES + export.dropped_statuses
    for column in columns.named(STATUS_COLUMNS):
        if any(cell.lower() in statuses for cell in columns.cells(column)):
            return column
    return None
