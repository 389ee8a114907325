"""`TextClassifier` with the tables and the columns of pandas, polars, Arrow and DuckDB."""

import sys

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import toy

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.data.arrays import as_classes, as_examples, as_texts, as_weights, iter_texts
from kimcnn_tf.store.model import Version

TEXTS = toy.corpus(12)[0]
ROWS = {"id": list(range(13)), "text": [*TEXTS, None]}
COLUMNS = {
    "arrow": pa.array,
    "chunked": lambda values: pa.chunked_array([values[:1], values[1:]], pa.array(values).type),
    "arrow table": lambda values: pa.table({"a": values}),
    "polars": pl.Series,
    "polars table": lambda values: pl.DataFrame({"a": values}),
    "pandas on arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
}


@pytest.fixture(scope="module")
def untrained():
    return TextClassifier._from_version(Version(model=toy.random_model()))


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda rows: pl.DataFrame(rows, schema_overrides={"text": pl.Categorical}),
        lambda rows: pa.table(rows).to_reader(5),
        lambda rows: duckdb.from_arrow(pa.table(rows)),
    ],
)
def test_a_table_comes_back_with_predictions(untrained, make):
    result = untrained.predict_table(make(ROWS))
    assert result.column_names == [*ROWS, "predicted_label", "predicted_score"]
    assert result.select(list(ROWS)).to_pydict() == ROWS
    assert result["predicted_label"].to_pylist() == [*map(str, untrained.predict(TEXTS)), None]


def test_an_empty_chunk_of_string_views_is_passed_over(untrained):
    column = pa.chunked_array([[], ["a cat"]], pa.string_view())
    batches = [pa.record_batch({"text": chunk}) for chunk in column.chunks]
    assert len(untrained.predict_table(pa.Table.from_batches(batches))) == 1


def test_a_pandas_index_comes_back(untrained):
    frame = pd.DataFrame({"body": ["cat", "sun"]}, index=[7, 3])
    result = untrained.predict_table(frame, "body", threshold=1).to_pandas()
    assert list(result.index) == [7, 3]
    assert result["predicted_label"].isna().all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (["a cat"], "got a list"),
        (pl.Series(["a cat"]), "whole table"),
        (pd.DataFrame({"text": ["a", 1]}), "one type"),
        (pa.table({"body": ["a"]}).slice(0, 0), "columns are"),
    ],
)
def test_what_is_no_table_of_texts_is_refused(untrained, table, message):
    with pytest.raises(KimCNNError, match=message):
        untrained.predict_table(table)


def test_without_pyarrow_the_error_names_it(untrained, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(KimCNNError, match="pip install pyarrow"):
        untrained.predict_table(None)


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_column_is_read_as_its_list(untrained, column):
    texts = ["a cat", "the sun"]
    assert as_texts(column(texts)) == list(iter_texts(column(texts), "texts")) == texts
    assert as_classes(column(texts)) == tuple(texts)
    for labels in (["a", "b"], [3, 4], [["a", "b"], []], [[0, 1, 1], [1, 0, 0]]):
        expected = as_examples(texts, labels).labels
        assert as_examples(column(texts), column(labels)).labels == expected
    expected = untrained.evaluate(texts, ["a", "b"])
    assert untrained.evaluate(column(texts), column(["a", "b"])) == expected
    with pytest.raises(KimCNNError, match="position 1"):
        as_texts(column(["a cat", None]))


@pytest.mark.parametrize("column", [pa.array, pl.Series])
def test_weights_may_be_a_column(untrained, column):
    assert as_weights(column([1, 3]), 2).tolist() == [0.5, 1.5]
    labels = [untrained.predict(["cat"])[0], "none"]
    assert untrained.score(["cat", "cat"], labels, column([1, 3])) == 0.25


@pytest.mark.parametrize("table", [pa.table, pl.DataFrame])
def test_a_table_of_indicators_is_a_matrix_of_labels(table):
    assert as_examples(["a", "b"], table({"x": [1, 0], "y": [1, 1]})).labels == [(0, 1), (1,)]


def test_a_pandas_index_survives_a_second_scoring(untrained):
    table = pd.DataFrame({"text": ["cat", "sun"]}, index=["a", "b"])
    table["predicted_label"] = pd.array([1, None], "Int64")
    scored = untrained.predict_table(table).to_pandas()
    assert scored.columns.tolist()[:3] == ["text", "input_predicted_label", "predicted_label"]
    pd.testing.assert_series_equal(
        scored["input_predicted_label"], table["predicted_label"], check_names=False
    )
    assert set(scored["predicted_label"]) <= set(map(str, untrained.classes_))
