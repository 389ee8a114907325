"""A valid file is read as it stands, a doubtful one is refused, and every limit is stated."""

import json
import os
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import toy

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files import opening, parquet
from kimcnn_tf.files.cells import BATCH_BYTES
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples, read_rows

pytestmark = pytest.mark.usefixtures("without_saved_model")

MODEL = Path(__file__).parents[1] / "format_2"
CHANNELS = "".join(
    f"{n},{channel},{kind},my order number {n} is late\n"
    for n, (channel, kind) in enumerate([("mail", "bug"), ("text", "question")] * 6)
)


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


def texts(path, **options):
    return [row.text for row in read_rows(path, FileOptions(**options))]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id,text\n1,Hello\n2,"Hello\nThanks, Sam"\n', ["Hello", "Hello\nThanks, Sam"]),
        ('id,text\r\n1,  a b \r\n2,"c\r\nd"\r\n', ["  a b ", "c\r\nd"]),
        ("id,text\n1,a b\n   \n2,c d\n", ["a b", "c d"]),
        ("note,text\n, \n", [" "]),
        ("note,text\na,text\nb,c\n", ["text", "c"]),
        ("text\na;b\nc;d\n", ["a;b", "c;d"]),
        ('id, text\n1, "a, b"\n2, c d\n', ["a, b", "c d"]),
        ('id,text\n1,"Hi" she said\n2,c d\n', ['"Hi" she said', "c d"]),
    ],
)
def test_cells_are_read_as_they_are(write, content, expected):
    assert texts(write(content)) == expected


@pytest.mark.parametrize("header", ["id,channel,type,body\n", "nr,kanal,art,inhalt\n", ""])
def test_a_row_of_data_never_becomes_the_header(write, header):
    path = write(header + CHANNELS)
    expected = [f"my order number {n} is late" for n in range(12)]
    assert texts(path) == texts(path, header=bool(header)) == expected


@pytest.mark.parametrize("quoting", [None, "backslash"])
def test_spark_escapes_only_inside_quotes(write, quoting):
    rows = ["text,id", "C:\\,1", r"\\server,2", r'"say \"hi\"', r'in C:\\",3']
    expected = ["C:\\", r"\\server", 'say "hi"\nin C:\\']
    assert texts(write("\n".join(rows)), quoting=quoting) == expected


def test_a_header_may_have_numbers_for_names(write):
    assert texts(write("comment,2023,2024\na cat,1,2\nthe dog,3,4\n")) == ["a cat", "the dog"]


def test_a_sentence_that_may_be_a_header_names_the_flag(write, caplog):
    path = write("Name,How was your visit?\nAnn,very good\nBob,too slow\n")
    assert len(texts(path)) == 3
    assert "pass --header" in caplog.text
    assert texts(path, header=True) == ["very good", "too slow"]


def test_the_text_column_is_found_inside_an_export(write):
    task = {"data": {"text": "a cat", "title": "some other words"}, "annotations": []}
    assert texts(write(json.dumps([task]), "a.json")) == ["a cat"]


def test_a_named_column_finds_its_header_below_a_full_row(write, caplog):
    path = write("Made on,Monday\ntext,label\na b,x\nc d,y\ne f,x\n")
    assert texts(path, text_column=["text"]) == ["a b", "c d", "e f"]
    assert "title rows skipped: 1" in caplog.text


@pytest.mark.parametrize("rows_before", [0, 1500])
@pytest.mark.parametrize(
    ("rows", "quoted", "unquoted"),
    [
        ('1\t"a\n2\tb"\n', ["a\n2\tb"], ['"a', 'b"']),
        ('1\t"All in quotes"\n', ["All in quotes"], ['"All in quotes"']),
    ],
)
def test_quotes_between_tabs_that_may_be_text_need_the_flag(
    write, rows_before, rows, quoted, unquoted
):
    path = write("id\ttext\n" + "0\tplain\n" * rows_before + rows, "a.tsv")
    with pytest.raises(KimCNNError, match="--quoting double or --quoting none"):
        texts(path)
    assert texts(path, quoting="double")[rows_before:] == quoted
    assert texts(path, quoting="none")[rows_before:] == unquoted


def test_two_delimiters_that_both_fit_need_the_flag(write):
    path = write("1;a cat;3,5\n2;a dog;4,5\n")
    with pytest.raises(KimCNNError, match="--delimiter ',' or --delimiter ';'"):
        texts(path)
    assert texts(path, delimiter=";") == ["a cat", "a dog"]


def test_several_sheets_need_the_flag(kimcnn, tmp_path):
    book = openpyxl.Workbook()
    for sheet, text in ((book.active, "a cat"), (book.create_sheet("May"), "a_x005F_x0041_ dog")):
        sheet.append(["text"])
        sheet.append([text])
    book.save(tmp_path / "a.xlsx")
    command = ["predict", MODEL, "--input", tmp_path / "a.xlsx"]
    assert "--sheet" in kimcnn(*command, status=2).err
    assert "a cat" in kimcnn(*command, "--sheet", 1).out
    assert "a_x0041_ dog" in kimcnn(*command, "--sheet", "May").out  # unescaped just once
    assert "'May'" in kimcnn(*command, "--sheet", "June", status=2).err


@pytest.mark.parametrize("dump", [json_lines, json.dumps])
def test_a_field_that_appears_late_is_seen(write, dump):
    records = [{"text": "a cat"}] * 5000 + [{"body": "the dog", "label": "pets"}]
    path = write(dump(records), "a.json")
    with pytest.raises(KimCNNError, match="have 'body' instead"):
        texts(path)
    options = FileOptions(text_column=["text", "body"])
    assert read_examples([path], options).strings == ["the dog"]


def test_an_exact_name_wins_over_another_letter_case(write):
    path = write('{"text": "a cat", "Text": "a dog"}\n', "a.jsonl")
    assert texts(path) == texts(path, text_column=["text"]) == ["a cat"]
    assert texts(path, text_column=["Text"]) == ["a dog"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("inbox", "From nobody Mon Jan  5 09:00:00 2026\nSubject: Hi\n\na cat\n", "mbox"),
        ("nlu.yml", "nlu:\n- intent: pets\n", "YAML"),
        ("a.jsonl", '{"text": ' + "[" * 900 + "]" * 900 + "}\n", "64 levels"),
        ("a.json", '[{"text": ' + "[" * 9000 + "]" * 9000 + "}]", "64 levels"),
        ("a.json", '[{"text": "a"} {"text": "b"}]', "record 2"),
        ("a.json", '{\n"rows": [{"text": "a"},]}', "JSON must hold"),
        ("a.csv", "text" + ",x" * 5000 + "\n", "5,000 columns"),
        ("a.jsonl", json.dumps(dict.fromkeys(map(str, range(5001)))), "5,000 columns"),
        ("a.csv", "text,label\na cat," + "x" * 501, "500 characters"),
        ("a.csv", "text,label\na," + "x" * 20_000_000, "line 2: a line may have 20,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_is_named(write, name, content, message):
    with pytest.raises(KimCNNError, match=message):
        read_examples([write(content, name)], FileOptions())


def test_too_many_rows_are_refused_before_they_are_read(write, monkeypatch):
    monkeypatch.setattr("kimcnn_tf.files.read.MAX_ROWS", 3)
    rows = "text,label\n" + '"a\nb",x\n' * 3
    assert len(read_examples([write(rows)], FileOptions())) == 3
    with pytest.raises(KimCNNError, match="limit is 3 rows"):
        read_examples([write(rows + "c,y\n")], FileOptions())


def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MAX_UNPACKED_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * 20_000)
    with pytest.raises(KimCNNError, match="may unpack to 10,000"):
        texts(tmp_path / "a.xlsx")


@pytest.mark.parametrize("categorical", [False, True])
def test_parquet_batches_follow_the_decoded_size(tmp_path, categorical):
    column = pa.array(["a cat " * 20_000] * 300)
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": column.dictionary_encode() if categorical else column}), path)
    sizes = [len(batch) for batch in parquet.read_batches(opening.InputFile(path, "utf-8"))]
    assert sum(sizes) == 300
    assert max(sizes) * 120_000 < 3 * BATCH_BYTES


@pytest.mark.parametrize("start", [b"a cat\n", b'{"text": "a cat"}\n', b"id,text\n1,a cat\n"])
def test_a_pipe_gives_its_rows_before_it_ends(monkeypatch, start):
    read_end, write_end = os.pipe()
    with os.fdopen(read_end) as stdin, os.fdopen(write_end, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        writer.write(start)
        rows = read_rows(opening.STDIN, FileOptions())
        assert next(rows).text == "a cat"
        writer.write(start.splitlines(keepends=True)[-1].replace(b"cat", b"dog"))
        assert next(rows).text == "a dog"


def test_plain_formats_need_no_other_library_and_the_classifier_needs_no_reader(write):
    paths = [write("text\na cat\n"), write('{"text": "a"}\n', "a.jsonl"), write("a\n", "a.txt")]
    script = """
import sys
sys.modules.update(dict.fromkeys(["pyarrow", "python_calamine", "selectolax", "tqdm", "pandas"]))
sys.modules.update(dict.fromkeys(["jinja2", "dateutil", "tensorflow"]))
from kimcnn_tf import TextClassifier
assert "kimcnn_tf.files" not in sys.modules
from kimcnn_tf.cli.main import main
for path in sys.argv[2:]:
    assert main(["predict", sys.argv[1], "--input", path, "--keep-columns", "--csv"]) == 0
"""
    assert toy.python("-c", script, MODEL, *paths).stdout.count("text,predicted_label") == 3
