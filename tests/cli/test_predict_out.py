"""`predict --out`, which gives a table back with its predictions."""

import csv
import datetime
import decimal
import gzip
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kimcnn_tf.files.source import Source

pytestmark = pytest.mark.usefixtures("without_saved_model")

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
        kimcnn("predict", MODEL, "--input", *inputs, "--out", out, "--overwrite", *flags)
        if suffix == "parquet":
            return pq.read_table(out).to_pylist()
        with out.open(newline="", encoding="utf-8-sig") as file:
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


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_plain_texts_go_from_their_column_to_the_model(predict, tmp_path, monkeypatch, name):
    rows = write_input(tmp_path / name)
    monkeypatch.setattr(Source, "text", None)
    assert inputs_of(predict(tmp_path / name, "parquet")) == rows


def test_progress_shows_on_a_terminal(kimcnn, tmp_path, monkeypatch):
    write_input(tmp_path / "a.csv")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    printed = kimcnn("predict", MODEL, "--input", tmp_path / "a.csv", "--out", tmp_path / "b.csv")
    assert "Predicting" in printed.err and "Wrote 3 rows" in printed.err


def test_a_failure_leaves_the_old_file(kimcnn, tmp_path):
    (tmp_path / "a.csv").write_bytes(b"id,text\n" + b"1,a cat\n" * 30_000 + b"2,\xff\n")
    out = tmp_path / "out.parquet"
    out.write_text("old")
    flags = ["--input", tmp_path / "a.csv", "--out", out, "--overwrite"]
    printed = kimcnn("predict", MODEL, *flags, status=2)
    assert "line 30002" in printed.err
    assert out.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_file_is_replaced_only_on_request_and_keeps_its_permissions(kimcnn, tmp_path):
    write_input(tmp_path / "a.csv")
    out = tmp_path / "labelled.csv"
    out.write_text("a day's work")
    out.chmod(0o600)
    command = ["predict", MODEL, "--input", tmp_path / "a.csv", "--out", out]
    assert "--overwrite" in kimcnn(*command, status=2).err
    assert out.read_text() == "a day's work"
    kimcnn(*command, "--overwrite")
    assert out.read_bytes().startswith(b'\xef\xbb\xbf"id"')  # the input has the mark too
    assert out.stat().st_mode & 0o777 == 0o600


def test_sigterm_leaves_no_partial_file(tmp_path):
    (tmp_path / "a.txt").write_text("we saw a cat\n" * 3_000_000)
    command = [sys.executable, "-m", "kimcnn_tf", "predict", MODEL, "--input", "a.txt"]
    with subprocess.Popen([*command, "--out", "b.csv"], cwd=tmp_path) as process:
        while process.poll() is None and not list(tmp_path.glob("*.partial")):
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_dates_that_python_lacks_pass_through(kimcnn, predict, tmp_path):
    ends = {
        "day": pa.array([2**31 - 1], pa.date32()),  # DuckDB's infinity
        "moments": pa.array([[1]], pa.list_(pa.timestamp("ns"))),
    }
    pq.write_table(pa.table({"text": ["a cat"], **ends}), tmp_path / "a.parquet")
    expected = {"text": "a cat", "day": "infinity", "moments": ["1970-01-01 00:00:00.000000001"]}
    assert inputs_of(predict(tmp_path / "a.parquet", "jsonl")) == [expected]
    flags = ["--input", tmp_path / "a.parquet", "--keep-columns", "--json"]
    assert json.loads(kimcnn("predict", MODEL, *flags).out).items() >= expected.items()


def test_an_interval_is_refused_and_not_turned_into_bytes(kimcnn, tmp_path):
    duckdb.sql("SELECT 'a cat' AS text, INTERVAL 3 DAY AS term").to_parquet(f"{tmp_path}/a.parquet")
    flags = ["--input", tmp_path / "a.parquet", "--out", tmp_path / "b.parquet"]
    assert "['term']" in kimcnn("predict", MODEL, *flags, status=2).err


def test_a_folder_above_the_data_set_does_not_override_a_partition(predict, tmp_path):
    path = tmp_path / "day=9/tickets/day=1/part-00000.parquet"
    path.parent.mkdir(parents=True)
    write_input(path)
    assert {row["day"] for row in predict(path.parents[1], "parquet")} == {"1"}


def test_a_shard_may_lack_a_required_column(predict, tmp_path):
    required = pa.schema([("text", pa.string()), pa.field("id", pa.int64(), nullable=False)])
    pq.write_table(pa.table({"text": ["a cat"], "id": [7]}, required), tmp_path / "0.parquet")
    pq.write_table(pa.table({"text": ["a dog"]}), tmp_path / "1.parquet")
    assert [row["id"] for row in predict(sorted(tmp_path.iterdir()), "parquet")] == [7, None]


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
