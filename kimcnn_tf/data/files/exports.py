"""What labelling tools export."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from kimcnn_tf.data.files.columns import Columns, column, column_key
from kimcnn_tf.data.files.table import Cell, Irregularities
from kimcnn_tf.data.labels import members
from kimcnn_tf.data.streaming import sampled
from kimcnn_tf.errors import KimCNNError

Record = dict[str, Any]
Records = Iterator[tuple[int, Record]]
ANNOTATORS = ("annotator", "annotator id", "session id")
VERDICTS = ("answer", "was cancelled", "status")  # the column in which a tool leaves a row out
_OWN = "id", "annotation id", "lead time", "created at", "updated at"
BOOKKEEPING = (*ANNOTATORS, *VERDICTS, *_OWN)
ANSWERS = "responses"  # a nested export's labels lie under this field, apart from the task's own


def _label_studio(task: Record) -> Iterator[Record]:
    for each in task["annotations"] or [{"result": []}]:
        answers = {}
        for result in each["result"]:
            value = result.get("value", {})
            paths = ["/".join(path) for path in value.get("taxonomy", ())]
            if chosen := value.get("choices") or value.get("rating") or paths:
                answers[result["from_name"]] = {"choices": chosen}
        own = {
            "annotator": str(each.get("completed_by")),
            "was_cancelled": each.get("was_cancelled"),
        }
        yield {"id": task.get("id")} | task["data"] | own | {ANSWERS: answers}


def _argilla(record: Record) -> Iterator[Record]:
    by_user = defaultdict[str, Record](dict)
    for question, responses in record["responses"].items():
        for response in responses or ():
            by_user[response["user_id"]][question] = {"choices": response["value"]}
    for user, answers in by_user.items() or [("", {})]:
        own = {"id": record.get("id"), "annotator": user, "status": record.get("status")}
        yield record["fields"] | own | {ANSWERS: answers}


class Export(NamedTuple):
    tool: str
    marks: tuple[str, ...]  # these columns together identify it
    left_out: tuple[str, ...] = ()  # verdicts
    labels: str | None = None  # their column, if the tool fixes it
    only_json: bool = False
    one_label_a_row: bool = False  # a text with several labels then has several rows
    unnest: Callable[[Record], Iterator[Record]] | None = None  # a record for each annotation


EXPORTS = (
    Export("Label Studio", ("data", "annotations"), ("true",), unnest=_label_studio),
    Export("Label Studio", ("annotator", "id"), ("true",), only_json=True),  # JSON-MIN
    Export("Label Studio", ("annotator", "lead time"), ("true",)),
    Export("Prodigy", ("answer", "accept"), ("reject", "ignore"), labels="accept"),
    Export("Prodigy", ("answer", "label"), ("reject", "ignore"), one_label_a_row=True),
    Export("Argilla", ("fields", "responses"), ("discarded",), unnest=_argilla),
    Export("spaCy", ("cats",), labels="cats", only_json=True),
    Export("doccano", ("label", "comments", "id")),  # `answers.py` knows its # between labels
)


class Vote(NamedTuple):
    line: int
    text: str
    label: Cell
    annotator: str
    agrees: bool = True


def unnested(records: Records, labelled: bool, source: str) -> tuple[Export | None, Records]:
    """The tool that nests its annotations as the first record does, and a record for each."""
    first, records = sampled(records, 1)
    fields = first[0][1].keys() if first else {}.keys()
    export = next((e for e in EXPORTS if e.unnest and fields >= {*e.marks}), None)

    def flat(unnest: Callable[[Record], Iterator[Record]]) -> Records:
        for line, record in records:
            try:
                yield from (
                    (line, each) for each in list(unnest(record))[: None if labelled else 1]
                )
            except (LookupError, TypeError, AttributeError) as error:
                raise KimCNNError(f"{source}, record {line}, is damaged ({error!r}).") from None

    return export, flat(export.unnest) if export and export.unnest else records


def identify(
    columns: Columns, kind: str, nested: Export | None
) -> tuple[Export | None, int | None]:
    """The tool that wrote these columns, and the one that holds its verdicts."""
    keys = set(map(column_key, columns.names))
    fitting = (e for e in EXPORTS if keys >= {*e.marks} and ("json" in kind or not e.only_json))
    for export in [nested] if nested else fitting:
        verdicts = {"accept", "false", "completed", *export.left_out}
        for i in columns.called(VERDICTS):
            if verdicts.intersection(map(str.lower, column(columns.sample, i))):
                return export, i
        if "answer" not in export.marks:  # or else it is a question's answer
            return export, None
    return None, None


def by_majority(
    votes: Iterable[Vote], one_label_a_row: bool, irregular: Irregularities
) -> Iterator[tuple[int, str, Cell]]:
    texts = defaultdict[str, list[Vote]](list)
    for vote in votes:
        texts[vote.text].append(vote)
    for text, cast in texts.items():
        line, agreeing = cast[0].line, [vote for vote in cast if vote.agrees]
        is_alone = len({vote.annotator for vote in cast}) == 1
        if (
            not agreeing
            or is_alone
            and not (one_label_a_row and len({v.label for v in agreeing}) > 1)
        ):
            yield from (vote[:3] for vote in agreeing)
            continue
        if one_label_a_row:
            lead = Counter(v.label for v in agreeing) - Counter(
                v.label for v in cast if not v.agrees
            )
            winner = tuple(sorted(map(str, lead))) or None
        else:
            answers = Counter(tuple(sorted(map(str, members(vote.label)))) for vote in cast)
            (best, most), *others = answers.most_common(2)
            winner = None if others and others[0][1] == most else best
        if winner is None:
            irregular.add("texts left out, as no answer has a majority", line)
        else:
            irregular.add("texts labelled several times, given the majority's answer", line)
            yield line, text, winner[0] if len(winner) == 1 else winner
