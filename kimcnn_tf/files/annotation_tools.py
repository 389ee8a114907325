"""Read the exports of labelling tools: their nested annotations, their statuses and their votes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import Cell, JsonObject, Row
from kimcnn_tf.files.layout import JSON_FORMATS, Column, Layout, Notes
from kimcnn_tf.files.names import column_key

# The names of the tools' own columns, as `column_key` spells them.
_ANNOTATOR_COLUMNS = ("annotator", "annotator id", "session id")
_RECORD_KEEPING_COLUMNS = ("id", "annotation id", "status", "lead time", "created at", "updated at")
# The columns that say whether a row counts, each with the values by which it does not.
DROPPED_STATUSES = {
    "answer": ("reject", "ignore"),
    "was cancelled": ("true", "1"),
}
TOOL_COLUMNS = (*_ANNOTATOR_COLUMNS, *_RECORD_KEEPING_COLUMNS, *DROPPED_STATUSES)
TASK_FIELDS = ("data", "fields")  # these hold the text, in Label Studio and in Argilla
RESPONSES_FIELD = "responses"  # flattening puts the labels here, apart from the task's own fields
_PRODIGY_ANSWERS = {"accept", "reject", "ignore"}


def _flatten_label_studio(task: JsonObject) -> Iterator[JsonObject]:
    """Yield a record for each annotation of a task, or one without labels if it has none."""
    for annotation in task["annotations"] or [{"result": []}]:
        responses = {}
        for result in annotation["result"]:
            value = result.get("value", {})
            taxonomy_paths = ["/".join(path) for path in value.get("taxonomy", ())]
            labels = value.get("choices") or value.get("rating") or taxonomy_paths
            if labels:
                responses[result["from_name"]] = {"choices": labels}
        reviews = annotation.get("reviews") or [{}]
        is_rejected = reviews[-1].get("accepted") is False
        is_rejected |= annotation.get("last_action") == "rejected"
        yield {
            **task["data"],
            "annotator": str(annotation.get("completed_by")),
            "was_cancelled": bool(annotation.get("was_cancelled")) or is_rejected,
            RESPONSES_FIELD: responses,
        }


def _flatten_argilla(record: JsonObject) -> Iterator[JsonObject]:
    """Yield a record for each user who responded, or one without labels if none did."""
    responses_by_user: dict[str, JsonObject] = defaultdict(dict)
    for question, responses in record["responses"].items():
        for response in responses or ():
            if response.get("status") not in ("discarded", "draft"):
                responses_by_user[response["user_id"]][question] = {"choices": response["value"]}
    for user, responses in (responses_by_user or {"": {}}).items():
        yield {
            **record["fields"],
            "annotator": user,
            "was_cancelled": record.get("status") == "discarded",
            RESPONSES_FIELD: responses,
        }


def nesting_tool(record: JsonObject) -> str | None:
    """Return the tool that wrote a record, if it has a task with its annotations inside."""
    match record:
        case {"data": dict(), "annotations": _}:
            return "Label Studio"
        case {"fields": dict(), "responses": _}:
            return "Argilla"
    return None


def flatten(records: Iterable[Row], tool: str, source: str) -> Iterator[Row]:
    """Yield a record for each annotation in the export of a `nesting_tool`."""
    annotations_of = _flatten_argilla if tool == "Argilla" else _flatten_label_studio
    for number, record, size in records:
        try:
            yield from ((number, annotation, size) for annotation in annotations_of(record))
        except (LookupError, TypeError, AttributeError) as error:
            raise KimCNNError(
                f"{source}, record {number}, is damaged ({error!r}). "
                "Remove it, or export the file again."
            ) from None


def is_response(column: Column) -> bool:
    """Return whether a column of a flattened export holds the annotators' labels."""
    return column.name.partition(".")[0] == RESPONSES_FIELD


def identify_tool(layout: Layout, cells: Mapping[Column, list[str]]) -> Layout:
    """Return the layout with the tool that has these columns, and the columns that it fixes."""
    columns = {column_key(column.name): column for column in cells}
    is_json = layout.format in JSON_FORMATS
    # A column called "answer" that holds other words just answers a question.
    answers = [cell.lower() for cell in cells[columns["answer"]]] if "answer" in columns else []
    is_prodigy = sum(answer in _PRODIGY_ANSWERS for answer in answers) > len(answers) / 2
    studio_signs = {"lead time", "was cancelled", "id" if is_json else "annotation id"}
    has_cats = is_json and "cats" in columns and not layout.is_flattened

    label_column = columns["cats"] if has_cats else None
    if is_prodigy and not layout.is_flattened:
        tool = "Prodigy"
        label_column = columns.get("accept", label_column)
    elif "annotator" in columns and studio_signs & columns.keys():
        tool = layout.tool or "Label Studio"
    elif has_cats or {"label", "comments", "id"} <= columns.keys():
        tool = "spaCy" if has_cats else "doccano"
    else:
        return layout
    layout = replace(layout, tool=tool, label_columns=[label_column] if label_column else [])
    if tool in ("spaCy", "doccano"):  # their exports have no votes
        return layout
    return replace(
        layout,
        status_column=columns.get("answer" if tool == "Prodigy" else "was cancelled"),
        annotator_column=next(filter(None, map(columns.get, _ANNOTATOR_COLUMNS)), None),
    )


class Vote(NamedTuple):
    """One annotator's label for one text."""

    line: int
    text: str
    label: Cell
    annotator: str
    accepts: bool  # False if the annotator said that the label does not apply


def resolve_votes(
    votes: Iterable[Vote], one_label_per_row: bool, notes: Notes
) -> Iterator[tuple[int, str, Cell]]:
    """Yield the line, the text and the winning label of each text. A tie leaves the text out.

    If `one_label_per_row`, each vote is for or against one label, and several labels may win.
    Otherwise each vote is a whole set of labels, and the commonest set wins.
    """
    votes_by_text: dict[str, list[Vote]] = defaultdict(list)
    for vote in votes:
        votes_by_text[vote.text].append(vote)

    for text, text_votes in votes_by_text.items():
        accepted = [vote for vote in text_votes if vote.accepts]
        accepted_labels = {vote.label for vote in accepted}
        is_disputed = any(not vote.accepts and vote.label in accepted_labels for vote in text_votes)
        is_split = one_label_per_row and len(accepted_labels) > 1
        # One annotator's duplicates stay as they are.
        if not (is_disputed or is_split or len({vote.annotator for vote in accepted}) > 1):
            yield from ((vote.line, text, vote.label) for vote in accepted)
            continue
        line = text_votes[0].line
        labels = _accepted_labels(text_votes) if one_label_per_row else _commonest_labels(accepted)
        if labels is None:
            notes.add("texts left out, as no label has a majority", line)
        else:
            notes.add("texts labelled several times, given the majority's label", line)
            yield line, text, labels[0] if len(labels) == 1 else labels


def _accepted_labels(votes: list[Vote]) -> tuple[str, ...] | None:
    """Return the labels that were accepted more often than rejected, or None if none was."""
    accepted = Counter(vote.label for vote in votes if vote.accepts)
    rejected = Counter(vote.label for vote in votes if not vote.accepts)
    return tuple(sorted(map(str, accepted - rejected))) or None


def _commonest_labels(votes: list[Vote]) -> tuple[str, ...] | None:
    """Return the set of labels with the most votes, or None on a tie."""
    label_sets = [(vote.label,) if isinstance(vote.label, str) else vote.label for vote in votes]
    (winner, count), *others = Counter(tuple(sorted(each)) for each in label_sets).most_common(2)
    return None if others and others[0][1] == count else winner
