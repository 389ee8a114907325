"""Files that users bring every day: API pages, reports with titles and totals, and mail."""

import base64
import csv
import io
import json
import logging
import random
from pathlib import Path

import openpyxl
import pytest

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files import json_records
from kimcnn_tf.files.cells import csv_lines, csv_texts, remove_guard
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples, read_rows
from kimcnn_tf.files.write_back import check_one_table

pytestmark = pytest.mark.usefixtures("without_saved_model")

MODEL = Path(__file__).parents[1] / "format_2"
WORDS = {"pay": ["bill", "refund", "fee", "card"], "ship": ["parcel", "box", "van", "crate"]}
ROWS = [(f"where is my {word} now", label) for label in WORDS for word in WORDS[label]]
TEXTS = [text for text, _ in ROWS]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
BODY = "".join(f"{text},{label}\n" for text, label in ROWS)
NUMBERED = "".join(f"{n},{text},2026-01-0{n + 1}\n" for n, text in enumerate(TEXTS))


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def texts(path, **options):
    return [row.text for row in read_rows(path, FileOptions(**options))]


def examples(path, **options):
    found = read_examples([path], FileOptions(**options))
    return list(zip(found.strings, found.labels, strict=True))


def workbook(path, cells, rows=(("text", "label"), *ROWS)):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for name, value in cells.items():
        book.active[name] = value
    book.save(path)
    return path


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "document",
    [
        {"tickets": RECORDS, "next_page": None, "errors": []},
        {"message": "all is well", "result": {"page": 1, "items": RECORDS}},
        {"message": "ok", "data": TEXTS},
        {"instances": TEXTS},
        {"text": "OK", "data": RECORDS},
        {"title": "My set", "text": TEXTS, "label": list("abababab")},
        [{"page": 1, "results": RECORDS[:5]}, {"page": 2, "results": RECORDS[5:]}],
        {"signature_name": "serving_default", "inputs": {"text": TEXTS}},
        {"rasa_nlu_data": {"regex_features": [], "common_examples": RECORDS}},
        {"data": {"id": list(range(8)), "text": TEXTS}},
    ],
)
def test_the_rows_of_json_are_its_one_list_or_its_columns(write, document, indent):
    assert texts(write(json.dumps(document, indent=indent), "a.json")) == TEXTS


@pytest.mark.parametrize(
    "record",
    [
        {"text": "a cat", "entities": [{"start": 2}]},
        {"body": "a cat", "tags": ["small pets", "fur"], "cc": ["ann", "bo"]},
        {"data": {"text": "a cat"}},
        {"body": "a cat", "labels": [{"name": "a bug"}], "user": {"id": 7}},
        [{"id": 1, "body": "a cat", "replies": [{"body": "too"}]}],
    ],
)
def test_one_record_is_not_read_as_its_lists(write, record):
    assert texts(write(json.dumps(record), "a.json")) == ["a cat"]


def test_a_null_is_a_row_and_a_text_needs_no_space(write):
    assert texts(write('{"instances": ["a b", null]}', "a.json")) == ["a b", ""]
    assert texts(write('{"title": "Mine", "data": ["gut", "好极了"]}', "a.json")) == [
        "gut",
        "好极了",
    ]


def test_half_a_surrogate_pair_in_a_page_becomes_a_question_mark(write):
    assert texts(write('{"instances": ["a \\ud83d b"]}', "a.json")) == ["a ? b"]


def test_a_page_without_rows_has_none(write):
    assert texts(write('{"tickets": []}', "a.json")) == []


@pytest.mark.parametrize("rows", [RECORDS, {"text": TEXTS, "id": list(range(8))}])
def test_two_lists_are_named(write, rows):
    with pytest.raises(KimCNNError, match=r"has \['.train', '.test'\]"):
        texts(write(json.dumps({"train": rows, "test": rows}), "a.json"))


@pytest.mark.parametrize("wrap", [list, lambda rows: {"rows": rows}])
def test_the_limit_on_an_object_holds_in_a_list(write, monkeypatch, wrap):
    monkeypatch.setattr(json_records, "MAX_LINE", 100)
    with pytest.raises(KimCNNError, match="record 2.*must end within"):
        texts(write(json.dumps(wrap([{"text": "a"}, {"text": "a" * 100}])), "a.json"))


@pytest.mark.parametrize(
    ("content", "num_titles"),
    [
        ("# exported today, all queues\ntext,label\n" + BODY, 1),
        ("Made on,Monday\ntext,label\n" + BODY, 1),
        ("Bericht:,Tickets\nNachricht,Art\n" + BODY, 1),
        ("Report:,Tickets,\nExported:,2026-03-01,\n,,\nNr,Feedback,Date\n" + NUMBERED, 2),
        ("Umfrage,Berlin,Entwurf\nNr,Feedback,Date\n" + NUMBERED, 1),
        ("Customer feedback,March\nreview,stars\n" + BODY, 1),
        ("Tickets,March,\nNr,Feedback,Date\n" + NUMBERED, 1),
        ("Tickets,March\nNr,Feedback,Date\n" + NUMBERED, 1),
    ],
)
def test_a_title_is_counted_and_is_never_the_header(write, caplog, content, num_titles):
    assert texts(write(content)) == TEXTS
    assert f"title rows skipped: {num_titles}" in caplog.text


@pytest.mark.parametrize("first", ["#fail again", "Re: hello", "see this:"])
def test_a_text_that_looks_like_a_caption_is_data(write, first):
    assert examples(write(f"{first},pay\n{BODY}")) == [(first, "pay"), *ROWS]


@pytest.mark.parametrize("totals", ["Total,8\n", "\nYhteensä,8", "Rows,8\nClasses,2\n"])
def test_totals_are_counted_and_are_no_class(write, kimcnn, caplog, totals):
    path = write("text,label\n" + BODY + totals)
    assert examples(path) == ROWS
    assert f"totals skipped below the table: {totals.count(',')}" in caplog.text
    kimcnn("predict", MODEL, "--input", path, "--out", path.with_name("b.csv"))
    assert texts(path.with_name("b.csv")) == TEXTS


@pytest.mark.parametrize("last", ["where is it,48213", "error page,404", "call me,12/03/2026"])
def test_a_short_last_text_beside_a_number_is_no_total(write, last):
    assert texts(write(f"text,order\n{BODY}{last}"))[-1] == last.split(",")[0]


def test_a_last_row_with_a_class_is_no_total(write):
    numbered = BODY.replace("pay", "0").replace("ship", "1")
    assert examples(write(f"text,label\n{numbered}total,1\n"))[-1] == ("total", "1")


@pytest.mark.parametrize("header", [[("text", "label")], []])
def test_a_note_beside_a_sheets_table_is_counted(tmp_path, caplog, header):
    notes = {"E3": "check this one", "D15": "ask Ann about these"}
    path = workbook(tmp_path / "a.xlsx", notes, header + ROWS)
    assert examples(path) == ROWS
    assert "notes skipped beside the table: 2" in caplog.text
    assert texts(path) == TEXTS


def test_a_sheet_that_cannot_be_held_is_refused_for_the_true_reason(tmp_path):
    with pytest.raises(KimCNNError, match="reach row 1,048,576 and column Z"):
        texts(workbook(tmp_path / "a.xlsx", {"Z1048576": "x"}))
    book = openpyxl.load_workbook(workbook(tmp_path / "b.xlsx", {"C3": 1e15}))
    book.active["C3"].number_format = "[h]:mm:ss"
    book.save(tmp_path / "b.xlsx")
    with pytest.raises(KimCNNError, match="row 3, has a number that is too large"):
        texts(tmp_path / "b.xlsx")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_byte_order_mark_decides_the_encoding(write, kimcnn, encoding):
    mark = "\ufeff" * encoding.endswith("be")
    path = write(f"{mark}text\tlabel\ncafé au lait\tfood\n".encode(encoding), "a.txt")
    assert texts(path) == texts(path, encoding="cp1252") == ["café au lait"]
    kimcnn("predict", MODEL, "--input", path, "--out", path.with_name("b.csv"))
    assert texts(path.with_name("b.csv")) == ["café au lait"]


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [("gb2312", "gbk", "訂單"), ("iso-8859-1", "cp1252", "don’t"), ("shift_jis", "cp932", "①です")],
)
def test_a_mails_charset_stands_for_its_superset(write, label, codec, text):
    subject = f"=?{label}?B?{base64.b64encode(text.encode(codec)).decode()}?="
    headers = f"Subject: Re: {subject}\nContent-Type: text/plain; charset={label}\n"
    broken = "Content-Disposition: inline; filename*\n"
    path = write(f"{headers}{broken}\n{text}".encode(codec), "mail")
    assert texts(path) == [f"Re: {text}\n{text}"]


def test_html_may_name_its_own_charset(write):
    mail = "From: a@example.org\nContent-Type: text/html\n\n<meta charset='koi8-r'><p>заказ"
    assert texts(write(mail.encode("koi8-r"), "a.eml")) == ["заказ"]


def test_a_maildir_for_each_class_trains_without_its_headers(write, tmp_path):
    for number, (text, label) in enumerate(ROWS):
        headers = f"X-Spam-Status: {label}\nTo: a@example.org\nContent-Transfer-Encoding: base64\n"
        headers = f"Received: from a\nby b\n{headers}"  # a line that should have been indented
        mail = f"{headers}\n{base64.b64encode(text.encode()).decode()}"
        write(mail, f"{label}/{'new' if number % 4 == 3 else 'cur'}/{number}.M1.host:2,S")
        write("half a mail", f"{label}/tmp/1")
        write("3 V1", f"{label}/dovecot-uidlist")
    assert examples(tmp_path) == ROWS


def test_a_form_with_fields_is_no_mail(write, tmp_path):
    write("From: Ann\nSubject: Hi\nProblem: it is late\n\nThanks", "forms/1.txt")
    assert texts(tmp_path / "forms") == ["From: Ann\nSubject: Hi\nProblem: it is late\n\nThanks"]


def test_a_table_for_each_class_needs_the_flag(write, tmp_path):
    for label in WORDS:
        rows = [f"{text},web\n" for text, each in ROWS if each == label]
        write("text,channel\n" + "".join(rows), f"{label}.csv")
    with pytest.raises(KimCNNError, match="'channel'.*--label-column file"):
        examples(tmp_path)
    assert examples(tmp_path, label_column=["file"]) == ROWS
    assert {label for _, label in examples(tmp_path, label_column=["channel"])} == {"web"}


@pytest.mark.parametrize("prefix", ["__class__", "LABEL_", "tag:"])
def test_another_fasttext_prefix_is_named(write, prefix):
    path = write("".join(f"{prefix}{label} {text}, please\n" for text, label in ROWS), "a.txt")
    with pytest.raises(KimCNNError, match=f"start with '{prefix}'"):
        examples(path)


def test_no_cell_starts_a_formula_wherever_a_spreadsheet_splits():
    rng = random.Random(0)
    cells = ["".join(rng.choices("a=+-@;;'\" \n\r,", k=6)) for _ in range(2000)]
    written = csv_lines([["x"] * len(cells), csv_texts(cells)])
    for delimiter in ",;":
        rows = list(csv.reader(io.StringIO(written, newline=""), delimiter=delimiter))
        formulas = [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]
        assert not [cell for cell in formulas if cell.strip("+-,")]
    rows = csv.reader(io.StringIO(written, newline=""))
    assert [remove_guard(cell) for _, cell in rows] == cells


def test_a_quoted_cell_of_several_lines_gets_no_note(write, caplog):
    caplog.set_level(logging.WARNING)
    assert texts(write('text,label\n"a\nb",x\n')) == ["a\nb"]
    assert not caplog.text


def test_no_note_is_printed_twice(write, kimcnn):
    path = write("Tickets\ntext,label\n" + BODY)
    lines = kimcnn("predict", MODEL, "--input", path, "--input", path).err.splitlines()
    assert len(lines) == len(set(lines)) == 2


def test_records_with_a_list_of_their_own_are_no_pages(write):
    comments = [{"author": "bob", "body": "thanks, we will look"}] * 2
    tickets = [{"summary": text, "comments": comments} for text in ["Help", *TEXTS]]
    assert texts(write(json.dumps(tickets), "a.json"), text_column=["summary"]) == ["Help", *TEXTS]


@pytest.mark.parametrize("rows", [["good", "bad"], [{"review": "good"}, {"review": "bad"}]])
def test_a_pages_status_is_no_text(write, rows):
    page = {"message": "Request was successful", "data": rows}
    assert texts(write(json.dumps(page), "a.json")) == ["good", "bad"]


def test_rows_that_are_lists_are_refused(write):
    page = {"majorDimension": "ROWS", "values": [["text", "label"], ["a b", "c"]]}
    with pytest.raises(KimCNNError, match="lists in 'values'"):
        texts(write(json.dumps(page), "a.json"))


def test_an_index_that_is_no_list_is_left_out(write):
    assert texts(write('{"columns": ["text"], "index": 5, "data": [["a b"]]}', "a.json")) == ["a b"]


@pytest.mark.parametrize("last", ["X-ray: normal chest", "Received: the wrong item"])
def test_lines_with_a_name_like_a_header_are_no_mail(write, last):
    lines = ["CT: no bleeding", "MRI: small lesion", last]
    assert texts(write("\n".join(lines), "a.txt")) == lines


def test_a_mail_in_utf_16_loses_its_headers(write):
    mail = "X-Spam-Status: Yes\nSubject: Hi\n\nwin a café"
    assert texts(write(mail.encode("utf-16"), "a.eml")) == ["Hi\nwin a café"]


@pytest.mark.parametrize("title", ["ID,4711\nReport,Survey", "Report,Survey\nID,4711"])
def test_a_title_with_a_known_name_is_no_header(write, title):
    assert examples(write(f"{title}\n\ntext,label\n{BODY}")) == ROWS


def test_texts_that_are_lists_of_tokens_are_not_audited_into_csv(write):
    rows = [json.dumps({"text": text.split(), "label": label}) for text, label in ROWS]
    read = read_examples([write("\n".join(rows), "a.jsonl")], FileOptions())
    check_one_table(read, Path("out.jsonl"))
    with pytest.raises(KimCNNError, match="nested texts"):
        check_one_table(read, Path("out.csv"))
