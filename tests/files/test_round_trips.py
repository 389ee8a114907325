"""Tables of awkward cells and names come back cell for cell, whoever wrote or reads them."""

import csv
import datetime
import decimal
import io
import json
import random
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from kimcnn_tf import TextClassifier
from kimcnn_tf.files import predict_file
from kimcnn_tf.files.cells import csv_texts

MODEL = Path(__file__).parent.parent / "format_2"
ADDED = ["predicted_label", "predicted_score"]
PIECES = [
    *",;|\t\"'\\\n\r =-#é好🙂\x85\u2028",
    *["\r\n", ", ", '""', '\\"', "  ", "text", "label", "id", "007", "NA", "null", "1e-05"],
    *["a cat", "the sun", "Hello\nThanks, Sam", "__label__a ", '{"a": 1}', "question"],
]
NAMES = ["a,b", "x;y", 'say "hi"', " padded ", "Ü", "2024", "a.b", "two\nlines", "'q'", "t|u", "=1"]


def awkward_table(rng):
    names = rng.sample(NAMES, rng.randrange(4))
    names.insert(rng.randint(0, len(names)), "text")
    rows = []
    for _ in range(rng.choice([1, 2, 3, 30])):
        row = ["".join(rng.choices(PIECES, k=rng.randrange(4))) for _ in names]
        if any(row) and row != names:  # empty rows and repeated headers are skipped on purpose
            # Most writers leave a CR at the end of a row bare, where it is part of the line end.
            rows.append(dict(zip(names, [*row[:-1], row[-1].replace("\r", "\rx")], strict=True)))
    return pa.Table.from_pylist(rows or [dict.fromkeys(names, "a cat")])


def write_with_csv(table, path):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([table.column_names, *map(dict.values, table.to_pylist())])


def write_with_duckdb(table, path):
    duckdb.from_arrow(table).query("t", f"COPY t TO '{path}'")


WRITERS = {
    "csv.csv": write_with_csv,
    "pandas.csv": lambda table, path: table.to_pandas().to_csv(path, index=False),
    "polars.csv": lambda table, path: pl.from_arrow(table).write_csv(path),
    "duckdb.csv": write_with_duckdb,
    "pyarrow.csv": pyarrow.csv.write_csv,
    "pandas.json": lambda table, path: table.to_pandas().to_json(path, orient="records"),
    "polars.jsonl": lambda table, path: pl.from_arrow(table).write_ndjson(path),
    "duckdb.json": write_with_duckdb,
    "pandas.parquet": lambda table, path: table.to_pandas().to_parquet(path),
    "polars.parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb.parquet": write_with_duckdb,
    "pyarrow.parquet": pq.write_table,
}


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def json_rows(text):
    return [json.loads(line) for line in text.split("\n") if line]


def write_out(kimcnn, path, suffix, *flags):
    out = path.with_name(f"out.{suffix}")
    kimcnn("predict", MODEL, "--input", path, "--out", out, "--overwrite", *flags)
    return out


def without(names, rows):
    return [{name: row[name] for name in row if name not in names} for row in rows]


def printed_and_written(kimcnn, path, suffix):
    """Returns the input's cells as `--keep-columns` prints them, and as `--out` writes them."""
    parse, flag = (csv_rows, "--csv") if suffix == "csv" else (json_rows, "--json")
    printed = kimcnn("predict", MODEL, "--input", path, "--keep-columns", flag).out
    written = write_out(kimcnn, path, suffix).read_bytes().decode()
    return without(ADDED if suffix == "csv" else ["label", "score"], parse(printed)), without(
        ADDED, parse(written)
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("writer", WRITERS)
def test_awkward_cells_come_back(kimcnn, tmp_path, writer, seed):
    table = awkward_table(random.Random(f"{writer} {seed}"))
    rows = table.to_pylist()
    path = tmp_path / writer
    WRITERS[writer](table, path)

    scored = pq.read_table(write_out(kimcnn, path, "parquet"))
    assert scored.column_names == table.column_names + ADDED
    assert without(ADDED, scored.to_pylist()) == rows
    expected = TextClassifier.load(MODEL).predict_proba(table["text"]).max(axis=1)
    assert scored["predicted_score"].to_pylist() == pytest.approx(expected, abs=1e-6)
    assert printed_and_written(kimcnn, path, "jsonl") == (rows, rows)

    def guard(text):
        return next(csv.reader(csv_texts([text], quote_all=True)))[0]

    guarded = [{guard(name): guard(row[name]) for name in row} for row in rows]
    assert printed_and_written(kimcnn, path, "csv") == (guarded, guarded)


@pytest.mark.parametrize("header", ["id,text\n", "\ufeffid,text\r\n", ""])
@pytest.mark.parametrize(
    "odd_line",
    ["", "\n", ",\n", "id,text\n", "7\n", '7,"a\nb"\n', "7,a\rb\n", '7,5" nail\n', "\ufeff7,a\n"],
)
def test_arrow_parses_only_the_rows_that_python_reads_alike(
    kimcnn, tmp_path, monkeypatch, header, odd_line
):
    rows = "".join(f'{number},"a ""cat"", no. {number}"\n' for number in range(6))
    rows += "".join(f"{number},a dog\n" for number in range(6))
    path = tmp_path / "a.csv"
    path.write_bytes(f"{header}{rows}{odd_line}8,the sun".encode())
    monkeypatch.setattr(predict_file, "BATCH_BYTES", 24)
    printed, written = printed_and_written(kimcnn, path, "jsonl")
    assert printed == written and len(written) >= 13


def test_plain_csv_needs_no_python_value_for_a_cell(kimcnn, tmp_path, monkeypatch):
    monkeypatch.setattr(predict_file, "_row_batches", None)
    (tmp_path / "a.csv").write_text('id,text\n007,"a, cat"')
    assert pq.read_table(write_out(kimcnn, tmp_path / "a.csv", "parquet"))["id"][0].as_py() == "007"


def typed_table(rng):
    def column(make, kind=None):
        return pa.array([make(), *(rng.choice([None, make()]) for _ in range(4))], kind)

    def moment():
        return rng.randrange(-(2**62), 2**62)

    return pa.table(
        {
            "text": ["a cat", "the sun", "", "some soup", "a dog"],
            "id": column(moment),
            "ratio": column(lambda: rng.choice([1.0, -1e-5, rng.random()])),
            "price": column(lambda: decimal.Decimal(moment()).scaleb(-9), pa.decimal128(30, 9)),
            "moment": column(moment, pa.timestamp("ns")),
            "zoned": column(lambda: moment() // 1000, pa.timestamp("us", "UTC")),
            "day": column(lambda: datetime.date(rng.choice([1, 2024, 9999]), 12, 31)),
            "ok": column(lambda: rng.random() < 0.5),
            "tags": column(lambda: rng.choices(PIECES, k=2)),
            "meta": column(lambda: {"n": moment(), "path": [[rng.random()], []]}),
        }
    )


@pytest.mark.parametrize("seed", range(2))
def test_each_library_gets_its_own_values_back(kimcnn, tmp_path, seed):
    table = typed_table(random.Random(seed))
    path = tmp_path / "a.parquet"

    frame = table.to_pandas().set_axis(pd.Index(list("vwxyz"), name="ticket"))
    frame["kind"] = pd.Categorical(list("ababa"), ["b", "a"], ordered=True)
    frame.to_parquet(path)
    scored = pd.read_parquet(write_out(kimcnn, path, "parquet"))
    pd.testing.assert_frame_equal(scored.drop(columns=ADDED), pd.read_parquet(path))

    frame = pl.from_arrow(table).with_columns(pl.col("text").cast(pl.Categorical))
    frame.write_parquet(path)
    scored = pl.read_parquet(write_out(kimcnn, path, "parquet")).drop(ADDED)
    assert scored.schema == frame.schema and scored.equals(frame)

    write_with_duckdb(table, path)
    scored = f"SELECT * EXCLUDE ({', '.join(ADDED)}) FROM '{write_out(kimcnn, path, 'parquet')}'"
    assert duckdb.sql(scored).types == duckdb.sql(f"FROM '{path}'").types
    assert duckdb.sql(f"FROM '{path}' EXCEPT {scored}").fetchall() == []


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("writer", ["pyarrow.parquet", "duckdb.json"])
def test_typed_cells_are_printed_as_they_are_written(kimcnn, tmp_path, writer, suffix, seed):
    WRITERS[writer](typed_table(random.Random(seed)), tmp_path / writer)
    printed, written = printed_and_written(kimcnn, tmp_path / writer, suffix)
    assert len(printed) == 5
    assert printed == written
