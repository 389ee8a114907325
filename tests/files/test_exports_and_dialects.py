"""What tools and libraries write is read back as it was meant. All rows here are model-written."""

import csv
import io
import json
import logging
import unicodedata

import numpy as np
import pandas as pd
import pytest

from kimcnn_tf.data.labels import find_classes
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples, read_rows, read_unlabelled

pytestmark = pytest.mark.usefixtures("without_saved_model")

TEXTS = [f"my order number {n} has a problem" for n in ("one", "two", "three", "four", "five")]
SETS = [("pay",), ("ship",), ("pay", "ship"), ("pay",), ("ship",)]
SINGLE = list(zip(TEXTS, ["pay", "ship", "pay", "pay", "ship"], strict=True))
MULTI = list(zip(TEXTS, SETS, strict=True))


def table(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level(logging.INFO)

    def read(content, name="a.csv", labelled=True, **options):
        (path := tmp_path / name).write_bytes(content.encode())
        if not labelled:
            return [row.text for row in read_rows(path, FileOptions(**options))]
        found = read_examples([path], FileOptions(**options))
        return list(zip(found.strings, found.labels, strict=True))

    return read


def choices(labels):
    return labels[0] if len(labels) == 1 else {"choices": list(labels)}


def task(text, *answers, cancelled=False):
    annotations = [
        {
            "completed_by": who,
            "was_cancelled": cancelled,
            "result": [{"from_name": "kind", "type": "choices", "value": {"choices": labels}}],
        }
        for who, labels in enumerate(answers)
    ]
    return {"id": 1, "data": {"text": text}, "annotations": annotations, "predictions": []}


def argilla(text, labels, status="completed"):
    responses = {"kind": [{"value": labels, "user_id": "u1"}]}
    guess = {"kind": {"value": "other", "score": 0.5, "agent": None}}
    return {
        "fields": {"body": text},
        "responses": responses,
        "suggestions": guess,
        "status": status,
    }


def flat(text, labels):
    return {"id": 7, "text": text, "kind": choices(labels), "annotator": 1, "lead_time": 2.5}


def as_csv(records):
    cells = ([json.dumps(v) if isinstance(v, dict) else v for v in r.values()] for r in records)
    return table([records[0].keys(), *cells])


EXPORTS = {
    "studio.json": json.dumps(
        [task(*row) for row in MULTI] + [task("no one"), task("gave up", ["pay"], cancelled=True)]
    ),
    "studio-min.json": json.dumps([flat(*row) for row in MULTI], indent=1),
    "studio.csv": as_csv([flat(*row) for row in MULTI]),
    "prodigy-choice.jsonl": lines(
        [{"text": t, "options": [{"id": "pay"}], "accept": y, "answer": "accept"} for t, y in MULTI]
        + [{"text": "skip me", "options": [], "accept": ["pay"], "answer": "ignore"}]
    ),
    "prodigy-binary.jsonl": lines(
        {"text": text, "label": label, "answer": "accept" if label in labels else "reject"}
        for text, labels in MULTI
        for label in ("pay", "ship")
    ),
    "doccano.csv": as_csv([{"id": 1, "text": t, "label": "#".join(y)} for t, y in MULTI]),
    "doccano.jsonl": lines({"id": 1, "text": t, "label": y, "Comments": []} for t, y in MULTI),
    "argilla.json": json.dumps([argilla(*r) for r in MULTI] + [argilla("x", ["pay"], "discarded")]),
    "spacy.jsonl": lines(
        {"text": t, "cats": {c: float(c in y) for c in ("pay", "ship")}} for t, y in MULTI
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports(read, name):
    assert read(EXPORTS[name], name) == MULTI


def test_the_layout_and_the_rows_left_out_are_reported(read, caplog):
    read(EXPORTS["prodigy-binary.jsonl"], "a.jsonl")
    assert "Prodigy jsonl, texts from column 'text', labels from column 'label'" in caplog.text
    assert "rows left out for answer = reject: 4" in caplog.text
    read(EXPORTS["doccano.csv"])
    assert "delimiter ',', quoting double, header in line 1" in caplog.text
    assert "split at '#'" in caplog.text


def test_several_annotators_vote(read, caplog):
    tasks = [task("a b", ["x"], ["y"], ["x"]), task("c d", ["x"], ["y"]), task("e f", ["y"])]
    assert read(json.dumps(tasks), "a.json") == [("a b", "x"), ("e f", "y")]
    assert "majority's label: 1" in caplog.text and "no label has a majority: 1" in caplog.text


def test_a_tasks_own_fields_are_not_its_labels(read):
    tasks = [task(*row) for row in MULTI] + [task("no one")]
    for each in tasks:
        each["data"] |= {"label": "old", "kind": "old"}
        each["annotations"] *= 2
    assert read(json.dumps(tasks), "a.json", labelled=False) == [*TEXTS, "no one"]
    for options in {}, {"label_column": ["kind"]}:
        assert sorted(set(read(json.dumps(tasks), "a.json", **options))) == sorted(MULTI)


def test_prodigys_rejections_are_votes(read):
    votes = ["a x accept", "a x reject", "a x reject", "b x accept", "b y accept", "c x ignore"]
    keys = "text", "label", "answer"
    rows = [
        dict(zip(keys, v.split(), strict=True)) | {"_session_id": i} for i, v in enumerate(votes)
    ]
    assert read(lines(rows), "a.jsonl") == [("b", ("x", "y"))]
    assert read(lines(rows), "a.jsonl", label_column=["answer"]) == [
        ("a", "reject"),
        ("b", "accept"),
    ]


def test_rows_that_a_tool_marks_as_wrong_are_left_out(read):
    def prodigy(text, answer):
        return {"id": 1, "annotator": "kim", "text": text, "label": "x", "answer": answer}

    rows = [prodigy("a b", "accept"), prodigy("c d", "reject")]
    rows += [prodigy("e f", answer) for answer in ("accept", "reject")]
    assert read(lines(rows), "a.jsonl") == read(as_csv(rows)) == [("a b", "x")]
    tasks = [task("a b", ["x"]), task("c d", ["y"])]
    tasks[1]["annotations"][0]["reviews"] = [{"accepted": False}]
    assert read(json.dumps(tasks), "a.json") == [("a b", "x")]
    records = [argilla("a b", "x"), argilla("c d", "y")]
    records[1]["responses"]["kind"][0]["status"] = "discarded"
    assert read(json.dumps(records), "a.json") == [("a b", "x")]


def test_labels_that_will_merge_are_pointed_out(read, caplog):
    read("text,label\na b,IT\nc d,it\ne f,HR\n")
    assert "are one class: [['IT', 'it']]" in caplog.text


def test_an_ordinary_table_is_no_export(read):
    rows = [(i, *row, f"p{i}", i) for i, row in enumerate(SINGLE * 2)]
    assert read(table([("id", "text", "label", "annotator", "cats"), *rows])) == SINGLE * 2


def test_a_column_that_may_deny_the_label_is_pointed_out(read, caplog):
    rows = [(*row, i % 2) for i, row in enumerate(SINGLE)]
    assert read(table([("text", "label", "is_correct"), *rows])) == SINGLE
    assert "although column 'is_correct'" in caplog.text
    assert read(table([("text", "label", "answer"), *((*r, r[0]) for r in SINGLE)])) == SINGLE


LISTS = {
    "python": lambda y: str(list(y)),
    "tuple": str,
    "numpy": lambda y: str(np.array(y)),
    "numpy repr": lambda y: repr(np.array(y, object)),
    "numpy scalars": lambda y: str([*np.array(y)]),
    "sql": lambda y: f"ARRAY{list(y)}",
    "json": json.dumps,
    "flags": lambda y: json.dumps({c: c in y for c in ("pay", "ship")}),
    "r": lambda y: y[0] if len(y) == 1 else f"c({json.dumps(y)[1:-1]})",
    "spark": lambda y: f"[{', '.join(y)}]",
    "scala": lambda y: f"WrappedArray({', '.join(y)})",
    "postgres": lambda y: "{" + ",".join(y) + "}",
    **{mark: mark.join for mark in (", ", ";", "|", "#")},
}


@pytest.mark.parametrize("syntax", LISTS)
def test_ways_to_hold_labels_in_a_cell(read, syntax):
    assert read(table([("text", "label"), *((t, LISTS[syntax](y)) for t, y in MULTI)])) == MULTI


def test_an_unknown_separator_names_its_flag(read, caplog):
    content = table([("text", "label"), *((t, "+".join(y)) for t, y in MULTI)])
    assert read(content)[2][1] == "pay+ship" and "--label-separator '+'" in caplog.text
    assert read(content, label_separator="+") == MULTI
    assert read(content.replace("+", "|"), label_separator="none")[2][1] == "pay|ship"
    with pytest.raises(KimCNNError, match="must name classes"):
        read(table([("text", "label"), ("a b", '[{"start": 0, "labels": ["x"]}]')]))


@pytest.mark.parametrize(
    "labels", [["C#", "C", "F#", "(a) or (b)", "007"], ["(0, 2]", "(2, 4]", "[4, 6]"]]
)
def test_a_sign_in_a_class_name_is_kept(read, labels):
    rows = list(zip(TEXTS, labels, strict=False))
    assert read(table([("text", "label"), *rows])) == rows


WRITERS = {
    "double": {},
    "all": {"quoting": csv.QUOTE_ALL},
    "spark": {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL},
    "unquoted": {"escapechar": "\\", "quoting": csv.QUOTE_NONE},
    "single": {"quotechar": "'", "quoting": csv.QUOTE_ALL},
}


@pytest.mark.parametrize("seed", range(120))
def test_rows_survive_any_layout(read, seed):
    rng = np.random.default_rng(seed)
    pieces = [*",;|\"'é好", "so ", "it is ", "well ", "\n" * (seed % 5 != 3)]
    texts = ["we say " + "".join(rng.choice(pieces, 8)) + "x" for _ in range(30)]
    labels = [SETS[i % 5] if seed % 2 else SETS[i % 2][0] for i in range(30)]
    syntax = list(LISTS.values())[rng.integers(len(LISTS))]
    rows = [(t, syntax(y) if seed % 2 else y) for t, y in zip(texts, labels, strict=True)]
    rows = [("text", "label"), *rows] if rng.random() < 0.8 or seed % 2 else rows
    rows = [row[::-1] for row in rows] if rng.random() < 0.5 else rows
    style = list(WRITERS.values())[seed % 5]
    content, name = table(rows, delimiter=",;\t|"[rng.integers(4)], **style), "a.csv"
    if seed >= 100:
        records = [{"label": y, "text": t} for t, y in zip(texts, labels, strict=True)]
        content, name = rng.choice([lines, json.dumps])(records), rng.choice(["a.csv", "a.json"])
    assert read(content, name) == list(zip(texts, labels, strict=True))


def test_a_table_from_r(read):
    rows = "".join(f'"{i}" "{t} \\"now\\" C:\\temp" "{y}"\n' for i, (t, y) in enumerate(SINGLE))
    assert read('"text" "label"\n' + rows, "a.txt") == [
        (f'{t} "now" C:\\temp', y) for t, y in SINGLE
    ]


def test_texts_and_labels_in_several_columns(read):
    rows = [("Hi", t, int("pay" in y), "ft"["ship" in y]) for t, y in [*MULTI, ("a b", ())]]
    content = table([("subject", "body", "pay", "ship"), *rows])
    found = read(content, text_column=["subject", "body"], label_column=["pay", "ship"])
    assert found == [(f"Hi\n{t}", y) for t, y in [*MULTI, ("a b", ())]]
    with pytest.raises(KimCNNError, match="0 or 1; got .'-1'"):
        read(content + "Hi,c d,-1,0\n", text_column=["body"], label_column=["pay", "ship"])
    named = table([("text", "first", "second"), *((t, *y) for t, y in MULTI)])
    assert read(named, label_column=["first", "second"]) == MULTI


def test_a_text_that_spills_into_unnamed_columns_is_not_cut_unasked(read, caplog):
    content = table([("v1", "v2", "", ""), *((y, t, "", "") for t, y in SINGLE)])
    assert read(content) == SINGLE
    content += "pay,it is cut,here,\n"
    with pytest.raises(KimCNNError, match="line 7.*--text-column"):
        read(content)
    assert read(content, text_column=["2", "3"])[-1] == ("it is cut\nhere", "pay")
    assert read(content, text_column=["v2"])[-1] == ("it is cut", "pay")
    assert "no part of the text: 1" in caplog.text


def test_equal_labels_are_one_class(read):
    labels = ["1", "1.0", "007", "é", unicodedata.normalize("NFD", "é")]
    found = read(table([("text", "label"), *zip(TEXTS, labels, strict=True)]))
    assert sorted(find_classes([label for _, label in found])) == ["007", "1", "é"]


def test_the_content_outweighs_the_name(read, tmp_path):
    content = "".join(f"__label__{y} {t}, thanks\n" for t, y in SINGLE)
    assert read(content) == [(f"{t}, thanks", y) for t, y in SINGLE]
    pd.DataFrame(SINGLE, columns=["text", "label"]).to_parquet(tmp_path / "b.csv")
    assert read_examples([tmp_path / "b.csv"], FileOptions()).strings == TEXTS
    quoted = [('"All in quotes"', "a"), ('He said "no" twice', "b"), ('"Hi" she said', "a")]
    assert read("".join(f"{t}\t{y}\n" for t, y in quoted), "a.tsv") == quoted


@pytest.mark.parametrize("first", [("do cancel it for me", "cancel"), ("is it open?", "question")])
def test_a_rare_class_in_the_first_row_is_no_header(read, first):
    assert read(table([first, *SINGLE])) == [first, *SINGLE]


@pytest.mark.parametrize("first", [("hello", "greeting"), ("ticket subject", "team")])
def test_the_header_has_a_flag(read, caplog, first):
    content = table([first, *SINGLE])
    assert read(content) == SINGLE and "--no-header" in caplog.text
    assert read(content, header=False)[0] == first
    assert read(table(SINGLE), header=True) == SINGLE[1:]


@pytest.mark.parametrize("name", ["ticket_id", "reference"])
def test_ids_are_never_taken_for_texts(read, name):
    with pytest.raises(KimCNNError, match="No column is left for the texts"):
        read(table([(name, "label"), *((f"T-{i}", y) for i, (_, y) in enumerate(SINGLE))]))


def test_plain_sentences_stay_whole(read):
    assert read("a\rb\nc d\ne\rf\n", "a.txt", labelled=False) == ["a\rb", "c d", "e\rf"]
    sentences = ["Hi, where is it", "Sorry, it broke", "Well, send another"]
    uneven = [*sentences, "Thanks"]
    assert read("\n".join(uneven), labelled=False) == uneven
    with pytest.raises(KimCNNError, match="--delimiter ',' or --delimiter none"):
        read("\n".join(sentences), labelled=False)
    assert read("\n".join(sentences), labelled=False, delimiter="none") == sentences
    cut = read("\n".join(sentences), labelled=False, delimiter=",", text_column=["2"], header=False)
    assert cut[0] == " where is it"
    assert read("text,id\na b,1", labelled=False, format="lines") == ["text,id", "a b,1"]


def test_a_backlog_need_not_share_the_datas_columns(tmp_path):
    options = FileOptions(text_column=["body"], label_column=["kind"])
    for name, content in ("a.txt", "a, b\nc d\n"), ("a.csv", 'text,body\nno,"a, b"\nno,c d\n'):
        (tmp_path / name).write_text(content)
        assert list(read_unlabelled(tmp_path / name, options)) == ["a, b", "c d"]


def test_a_users_trec_csv_is_not_the_named_set(kimcnn, data, tmp_path):
    (tmp_path / "trec.csv").write_bytes(data.read_bytes())
    flags = "--recipe kim2014 --mode rand --epochs 1 --maps 2".split()
    kimcnn("train", "--data", tmp_path / "trec.csv", *flags, "--out", tmp_path / "m")
    assert '"tokenizer": "kim2014",' in (tmp_path / "m/1/metadata.json").read_text()
