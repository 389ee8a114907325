"""Hand-off, the audit, comparison and what to label next."""

import csv
import io
import json

import numpy as np
import pytest
import tensorflow as tf
import toy
from scipy import stats
from sklearn.base import clone

from kimcnn_tf import KimCNNError, TextClassifier

OUTSIDE = [" ".join(toy.FILLER[i : i + 3]) for i in range(8)]


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def flipped(labels, rows):
    classes = list(toy.CUES)
    return [classes[classes.index(y) - 1] if i in rows else y for i, y in enumerate(labels)]


def test_a_precision_finds_the_lowest_threshold_that_reaches_it(
    kimcnn, classifier, saved, tmp_path
):
    texts, labels = toy.corpus(40, seed=5)
    (tmp_path / "outside.txt").write_text("\n".join(OUTSIDE))
    flags = ["--data", toy.write_csv(tmp_path / "a.csv", texts, labels), "--json"]
    flags += ["--out-of-scope", tmp_path / "outside.txt"]
    (found,) = json_lines(kimcnn("evaluate", saved, *flags, "--precision", 0.9))
    inside, outside = (
        classifier.predict_proba(part).max(axis=1) >= found["threshold"]
        for part in (texts, OUTSIDE)
    )
    assert 0 < outside.sum() == found["out_of_scope_answered"] <= 4
    assert found["precision"] == inside.sum() / (inside.sum() + outside.sum()) >= 0.9
    assert found["coverage_interval"][0] < found["coverage"] == inside.mean()
    (all_answered,) = json_lines(kimcnn("evaluate", saved, *flags, "--threshold", 0))
    assert (all_answered["precision"], all_answered["coverage"]) == (40 / 48, 1)
    with pytest.raises(KimCNNError, match="No threshold reaches"):
        classifier.evaluate(texts, flipped(labels, range(40)), precision=0.9)


def test_a_stored_threshold_is_honoured_everywhere(kimcnn, saved, tmp_path):
    kimcnn("export", saved, "--threshold", 0.9, "--out", tmp_path)
    texts, loaded = ["a cat", ""], TextClassifier.load(tmp_path)
    assert [r["label"] for r in json_lines(kimcnn("predict", tmp_path, *texts, "--json"))] == [
        "pets",
        None,
    ]
    assert loaded.classify(texts)[1]["label"] is None and loaded.predict(texts)[1] in toy.CUES
    served = tf.saved_model.load(str(tmp_path / "1")).signatures["serving_default"]
    assert served(text=tf.constant(texts))["confident"].numpy().tolist() == [True, False]


def test_compare_gates_a_roll_out(kimcnn, classifier, saved, data, tmp_path):
    texts, labels = toy.corpus()
    labels = ["sky" if "pony" in text else y for text, y in zip(texts, labels, strict=True)]
    worse = clone(classifier).fit(texts, labels).save(tmp_path)
    (result,) = json_lines(kimcnn("compare", saved, worse, "--data", data, "--json", status=1))
    assert (result["fixed"], result["broken"]) == (0, sum("pony" in text for text in texts))
    assert result["p_value"] == pytest.approx(stats.binomtest(0, result["broken"]).pvalue)
    assert result["worse_classes"][0]["label"] == "pets"
    assert "significantly better" in kimcnn("compare", worse, saved, "--data", data).out
    assert classifier.compare(saved, *toy.corpus())["p_value"] == 1


def test_suggestions_are_uncertain_and_unlike_each_other(kimcnn, classifier, saved, tmp_path):
    torn = [f"{filler} {pair}" for pair in ("cat sun", "soup moon") for filler in toy.FILLER]
    texts = toy.corpus(100, seed=7)[0] + ["the " * n for n in range(1, 60)] + torn
    (tmp_path / "a.txt").write_text("\n".join(texts))
    found = json_lines(
        kimcnn("suggest", saved, "--input", tmp_path / "a.txt", "--count", 4, "--json")
    )
    assert found == classifier.suggest(texts, 4)
    assert all(texts[row["line"] - 1] == row["text"] for row in found)
    scores = classifier.predict_proba(texts).max(axis=1)
    assert np.mean([row["score"] for row in found]) < np.mean(scores[:100]) - 0.1
    assert sum(set(row["text"].split()) == {"the"} for row in found) == 1


def test_predict_keeps_the_other_columns(kimcnn, saved, tmp_path):
    (tmp_path / "a.csv").write_text("ticket,text,label\n007,a cat,=x\n")
    printed = kimcnn("predict", saved, "--input", tmp_path / "a.csv", "--keep-columns", "--csv")
    (row,) = csv.DictReader(io.StringIO(printed.out))
    assert (row["ticket"], row["input_label"], row["label"]) == ("007", "'=x", "pets")
    (tmp_path / "a.jsonl").write_text('{"id": 7, "text": "a cat"}')
    command = "predict", saved, "--input", tmp_path / "a.jsonl", "--keep-columns", "--json"
    assert json_lines(kimcnn(*command))[0]["id"] == 7


def test_many_classes_show_as_confused_pairs(kimcnn, saved, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    texts, labels = toy.corpus()
    data = toy.write_csv(tmp_path / "a.csv", texts, flipped(labels, [0, 3]))
    assert kimcnn("evaluate", saved, "--data", data).out.split()[-3:] == ["sky", "Food", "2"]


def test_a_multi_label_model_has_the_same_tools(classifier):
    texts, labels = toy.corpus()
    texts = [f"{a} {b}" for a, b in zip(texts, texts[:120] + texts[1:121], strict=True)]
    sets = [sorted({a, b}) for a, b in zip(labels, labels[:120] + labels[1:121], strict=True)]
    model = clone(classifier).fit(texts, sets)
    assert model.evaluate(texts, sets, precision=0.9)["coverage"] > 0.9
    assert model.compare(model, texts, sets)["broken"] == 0 and len(model.suggest(OUTSIDE, 3)) == 3
    with pytest.raises(KimCNNError, match="multi-label"):
        model.compare(classifier, texts, sets)
