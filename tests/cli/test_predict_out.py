"""`predict --out`, which gives a table back with its predictions."""

import csv
import datetime
import decimal
import gzip
import json
import random
import shutil
import sys
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kimcnn_tf.data.files.layout import FileOptions
from kimcnn_tf.data.files.sheets import guard_formula
from kimcnn_tf.data.files.tables import TableFile
from kimcnn_tf.tables import regular_csv, source
from kimcnn_tf.tables.cells import csv_cells

MODEL = Path(__file__).parent.parent / "format_2"
ADDED = ["predicted_label", "predicted_score"]
TEXTS = ["we saw a cat", 'some "old", new soup', "the sun \\ the é moon"]
TYPED = pa.table(
    {
        "id": pa.array([1, None, 2**62 + 1]),
        "text": pa.array(["a cat", None, 'the "sun"\n\x01\\']).dictionary_encode(),
        "price": [decimal.Decimal("-1.50"), None, decimal.Decimal("2.00")],
        "ratio": [1.0, float("inf"), -1e-9],
        "day": [datetime.date(2020, 1, 2), None, None],
        "ok": [True, False, None],
        "tags": [["=a"], [], None],
        "meta": [{"n": 1}, None, {"n": None}],
    }
)


@pytest.fixture
def predict(kimcnn, tmp_path):
    """Runs the command, and returns the rows that it wrote."""

    def run(inputs, suffix, *flags):
        out = tmp_path / "out" / f"scored.{suffix}"
        inputs = inputs if isinstance(inputs, list) else [inputs]
        kimcnn("predict", MODEL, "--input", *inputs, "--out", out, *flags)
        if suffix == "parquet":
            return pq.read_table(out).to_pylist()
        with out.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file) if suffix == "csv" else map(json.loads, file))

    return run


def write_input(path):
    rows = [{"id": f"00{n}", "text": text, "note": "NA"} for n, text in enumerate(TEXTS)]
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in cells:
            book.active.append(row)
        book.save(path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "wt", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=";").writerows(cells)
    return rows


def inputs_of(rows):
    return [{name: row[name] for name in row if name not in ADDED} for row in rows]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.json", "a.jsonl", "a.parquet", "a.xlsx"])
def test_every_format_comes_back_in_every_format(kimcnn, predict, tmp_path, name, suffix):
    rows = write_input(tmp_path / name)
    written = predict(tmp_path / name, suffix)
    assert list(written[0]) == ["id", "text", "note", *ADDED]
    assert inputs_of(written) == rows
    printed = kimcnn("predict", MODEL, "--json", *TEXTS).out.splitlines()
    for row, expected in zip(written, map(json.loads, printed), strict=True):
        assert row["predicted_label"] == expected["label"]
        assert float(row["predicted_score"]) == pytest.approx(expected["score"], abs=1e-6)


def test_typed_columns_keep_their_types_and_values(predict, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(TYPED, path)
    assert predict(path, "parquet")[1]["predicted_score"] is None
    assert pq.read_table(tmp_path / "out/scored.parquet").drop(ADDED) == pq.read_table(path)

    first, second, third = inputs_of(predict(path, "jsonl"))
    assert first == TYPED.to_pylist()[0] | {"day": "2020-01-02"}
    assert isinstance(first["ratio"], float) and second["ratio"] is None
    assert (third["id"], third["text"]) == (2**62 + 1, TYPED["text"][2].as_py())

    first, _, third = inputs_of(predict(path, "csv"))
    assert ",".join(first.values()) == '1,a cat,-1.50,1,2020-01-02,true,["=a"],{"n": 1}'
    assert float(third["ratio"]) == -1e-9


@pytest.mark.parametrize("column", [[["a", "cat"]], [{"body": "a cat"}]])
def test_parquet_texts_may_be_nested(predict, tmp_path, column):
    pq.write_table(pa.table({"text": ["a cat"]}), tmp_path / "plain.parquet")
    pq.write_table(pa.table({"text": column}), tmp_path / "nested.parquet")
    [expected] = predict(tmp_path / "plain.parquet", "parquet")
    assert predict(tmp_path / "nested.parquet", "parquet") == [expected | {"text": column[0]}]


def test_json_keeps_late_nested_and_mixed_fields(predict, tmp_path):
    rows = [{"id": n, "text": "a cat", "meta": {"a": {"b": n}}} for n in range(1100)]
    rows.append({"id": "=x", "text": None, "meta": [1, "b"], "late": 2**70})
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    written = predict(tmp_path / "a.jsonl", "jsonl")
    assert inputs_of(written) == [{"late": None} | row for row in rows]
    assert written[-1]["predicted_label"] is None
    assert predict(tmp_path / "a.jsonl", "csv")[-1]["id"] == "'=x"


def test_plain_lines_keep_their_empty_ones(predict, tmp_path):
    (tmp_path / "a.txt").write_text("a cat\n\nthe sun\n")
    written = predict(tmp_path / "a.txt", "jsonl", "--threshold", 1)
    assert [row["text"] for row in written] == ["a cat", "", "the sun"]
    assert {row["predicted_label"] for row in written} == {None}


def test_standard_input_is_read(predict, tmp_path, monkeypatch):
    rows = write_input(tmp_path / "a.parquet")
    with (tmp_path / "a.parquet").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert inputs_of(predict("-", "csv")) == rows


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_shards_are_one_table(predict, tmp_path, suffix):
    paths = [tmp_path / "in" / f"zip={code}" / f"part-00000.{suffix}" for code in ("007", "010")]
    expected = []
    for path, code in zip(paths, ("007", "010"), strict=True):
        path.parent.mkdir(parents=True)
        expected += [row | {"zip": code} for row in write_input(path)]
    for inputs in (tmp_path / "in", paths):
        written = predict(inputs, "parquet")
        assert list(written[0]) == ["id", "text", "note", "zip", *ADDED]
        assert inputs_of(written) == expected


def test_each_document_is_a_row(predict, tmp_path):
    (tmp_path / "in").mkdir()
    path = tmp_path / "in/letter.txt"
    path.write_text("a cat\nthe sun")
    rows = inputs_of(predict(path.parent, "csv"))
    assert rows == [{"path": str(path), "text": "a cat\nthe sun"}]


@pytest.mark.parametrize("command", ["predict", "explain"])
def test_the_model_may_follow_the_input(kimcnn, tmp_path, command):
    path = tmp_path / "a.csv"
    write_input(path)
    printed = kimcnn(command, "--json", "--input", path, MODEL)
    assert len(printed.out.splitlines()) == len(TEXTS)
    assert "Name a saved model" in kimcnn(command, "--input", path, status=2).err


def test_a_table_without_rows_keeps_its_columns(predict, tmp_path):
    (tmp_path / "a.csv").write_text("id,text\n")
    pq.write_table(TYPED.select(["id", "text"]).slice(0, 0), tmp_path / "a.parquet")
    for name in ("a.csv", "a.parquet"):
        for suffix in ("csv", "jsonl", "parquet"):
            assert predict(tmp_path / name, suffix) == []
        assert pq.read_schema(tmp_path / "out/scored.parquet").names == ["id", "text", *ADDED]


def test_formulas_are_guarded_once_unless_raw(predict, tmp_path):
    (tmp_path / "a.csv").write_text("text,=name\n=cat(),-7\n")
    assert inputs_of(predict(tmp_path / "a.csv", "csv")) == [{"text": "'=cat()", "'=name": "-7"}]
    shutil.copy(tmp_path / "out/scored.csv", tmp_path / "again.csv")
    [again] = predict(tmp_path / "again.csv", "csv")
    assert again["text"] == "'=cat()"
    assert again["input_predicted_label"] == again["predicted_label"]
    raw = predict(tmp_path / "a.csv", "csv", "--raw-cells")
    assert inputs_of(raw) == [{"text": "=cat()", "=name": "-7"}]


def test_arrow_guards_the_cells_that_python_does():
    rng = random.Random(0)
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    cells = ["".join(rng.choices("'=+-@\t\r\n .1٣a", k=rng.randrange(5))) for _ in range(3000)]
    cells += [f"{space}=1" for space in spaces]
    assert csv_cells(pa.array(cells), guard=True).to_pylist() == list(map(guard_formula, cells))


@pytest.mark.parametrize(
    "odd_line",
    [
        '7,"a" cat,x',
        '7,"a cat,x',
        '7,"a\r\ncat",x',
        '7, "a cat",x',
        "7,a\rcat,x",
        "7,a cat",
        "7,a cat,x,",
        "",
        ",\xa0,",
        "ID,Text,Note",
    ],
)
def test_arrow_and_the_row_reader_agree(tmp_path, monkeypatch, odd_line):
    monkeypatch.setattr(regular_csv, "BATCH_BYTES", 100)
    lines = [f'{n},"a cat, number {n}",5" wide' for n in range(40)]
    path = tmp_path / "a.csv"
    path.write_bytes("\n".join(["id,text,note", *lines, odd_line, *lines]).encode())
    table = TableFile(path=path, options=FileOptions(), partition={})
    with source.open_source(table) as opened:
        expected = [record.values for record in opened.records()]
    with source.open_source(table) as opened:
        batches = [batch.columns for batch in opened.batches()]
    assert len(batches) > 5  # the row reader alone would make one
    assert pa.Table.from_batches(batches).to_pylist() == expected


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_regular_files_bypass_the_row_reader(predict, tmp_path, monkeypatch, name):
    rows = write_input(tmp_path / name)
    monkeypatch.setattr(source.RowReader, "_text", None)
    assert inputs_of(predict(tmp_path / name, "parquet")) == rows


def test_progress_shows_on_a_terminal(kimcnn, tmp_path, monkeypatch):
    write_input(tmp_path / "a.csv")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    printed = kimcnn("predict", MODEL, "--input", tmp_path / "a.csv", "--out", tmp_path / "b.csv")
    assert "Predicting" in printed.err and "Wrote 3 rows" in printed.err


def test_a_failure_leaves_the_old_file(kimcnn, tmp_path, monkeypatch):
    monkeypatch.setattr(regular_csv, "BATCH_BYTES", 4000)
    (tmp_path / "a.csv").write_bytes(b"id,text\n" + b"1,a cat\n" * 3000 + b"2,\xff\n")
    out = tmp_path / "out.parquet"
    out.write_text("old")
    printed = kimcnn("predict", MODEL, "--input", tmp_path / "a.csv", "--out", out, status=2)
    assert "line 3002" in printed.err
    assert out.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


def test_bytes_that_are_no_text_need_parquet(kimcnn, tmp_path):
    pq.write_table(pa.table({"text": ["a cat"], "image": [b"\xff"]}), tmp_path / "a.parquet")
    flags = ["--input", tmp_path / "a.parquet", "--out", tmp_path / "b.csv"]
    assert "'image'" in kimcnn("predict", MODEL, *flags, status=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input a.csv --out b.xlsx", ".parquet"),
        ("--input a.csv --out a.csv", "outside the input"),
        ("--input . --out b.csv", "outside the input"),
        ("--input missing.csv --out b.csv", "Cannot read missing.csv"),
        ("--input a.csv --out b.csv --json", "--json"),
        ("--input a.csv --out b.csv --top-k 2", "--top-k"),
        ("cat --out b.csv", "--input"),
        ("--input a.csv --raw-cells", "--out"),
    ],
)
def test_wrong_flags_are_refused(kimcnn, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write_input(tmp_path / "a.csv")
    assert message in kimcnn("predict", MODEL, *flags.split(), status=2).err


def test_without_pyarrow_the_error_names_it(kimcnn, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    printed = kimcnn("predict", MODEL, "--input", "a.csv", "--out", "b.csv", status=2)
    assert "pip install pyarrow" in printed.err
