"""Predictions for Arrow batches, against those for lists of texts."""

from dataclasses import replace

import pyarrow as pa
import pytest
import toy

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files import tables
from kimcnn_tf.files.tables import predict_table, prediction_fields
from kimcnn_tf.runtime.predictions import predictions
from kimcnn_tf.runtime.predictor import Predictor

TEXTS = [*toy.corpus(40)[0], "", "é 🙂 cat"]


def predictor_of(classes=("a", "b", "c"), **options):
    return Predictor(replace(toy.random_model(**options), classes=classes))


@pytest.fixture(scope="module")
def predictor():
    return predictor_of()


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_batch_gets_the_predictions_of_its_texts(multi_label, monkeypatch):
    monkeypatch.setattr(tables, "_MAX_PROBABILITIES", 21)  # several slices
    predictor = predictor_of(multi_label=multi_label)
    threshold = float(sorted(predictor.probabilities(TEXTS).max(axis=1))[20]) + 1e-5
    batch = pa.record_batch({"text": ["cut off", *TEXTS, None]}).slice(1)
    *rows, null_row = predict_table(predictor, batch, ["text"], threshold).to_pylist()
    expected = list(predictions(predictor, TEXTS, None, threshold))
    assert [row["predicted_label"] for row in rows] == [each.label for each in expected]
    assert 0 < sum(each.label is None for each in expected) < len(TEXTS)
    scores = [each.score for each in expected]
    assert [row["predicted_score"] for row in rows] == pytest.approx(scores, abs=1e-6)
    assert [row.get("predicted_labels") for row in rows] == [each.labels for each in expected]
    assert set(null_row.values()) == {None}


def test_every_layout_of_strings_gives_the_same(predictor):
    plain = pa.array([*TEXTS, None])
    encoded = plain.dictionary_encode()
    views = pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary.cast("string_view"))
    others = [plain.cast(name) for name in ("large_string", "string_view", "binary")]
    expected = predict_table(predictor, pa.record_batch({"text": plain}), ["text"])
    for column in [encoded, views, *others]:
        result = predict_table(predictor, pa.record_batch({"text": column}), ["text"])
        assert result["text"].type == column.type
        assert result["predicted_score"] == expected["predicted_score"]


def test_text_columns_are_joined_as_in_a_file():
    predictor = predictor_of(tokenizer="chars")
    batch = pa.record_batch({"a": ["s", "", None, "s", None], "b": ["n", "n", "n", None, None]})
    scores = predict_table(predictor, batch, ["a", "b"])["predicted_score"].to_pylist()
    expected = predictor.probabilities(["s\nn", "n", "n", "s"]).max(axis=1).tolist()
    assert scores == pytest.approx([*expected, None])


@pytest.mark.parametrize(
    ("classes", "name"),
    [((0, 1, 7), "int64"), (("a", "b", 3), "string"), ((0, 1, 2**70), "string")],
)
def test_labels_have_the_type_of_the_classes(classes, name):
    predictor = predictor_of(classes)
    for texts in (["cat"], [None], []):
        result = predict_table(predictor, pa.record_batch({"text": texts}), ["text"])
        assert list(result.schema)[1:] == prediction_fields(predictor.model)
        assert result["predicted_label"].type == name
        assert len(result) == len(texts)


def test_earlier_predictions_are_kept_under_another_name(predictor):
    columns = {"Predicted_Label": ["x"], "input_predicted_label": ["y"], "text": ["cat"]}
    [row] = predict_table(predictor, pa.record_batch(columns), ["text"]).to_pylist()
    assert list(row.items())[:2] == [
        ("input_input_Predicted_Label", "x"),
        ("input_predicted_label", "y"),
    ]


@pytest.mark.parametrize(
    ("names", "message"), [(["txt"], "columns are"), (["id"], "got int64"), ([], "empty list")]
)
def test_a_wrong_text_column_is_refused(predictor, names, message):
    with pytest.raises(KimCNNError, match=message):
        predict_table(predictor, pa.record_batch({"id": [1], "text": ["cat"]}), names)
