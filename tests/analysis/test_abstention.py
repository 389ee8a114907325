"""Choosing, measuring and storing a threshold for abstaining."""

import json

import pytest
import tensorflow as tf
import toy

from kimcnn_tf import KimCNNError, TextClassifier

OUT_OF_SCOPE = [" ".join(toy.FILLER[i : i + 3]) for i in range(8)]


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def flipped(labels, rows):
    classes = list(toy.CUES)
    return [classes[classes.index(y) - 1] if i in rows else y for i, y in enumerate(labels)]


def test_a_precision_finds_the_lowest_threshold_that_reaches_it(
    kimcnn, classifier, saved, tmp_path
):
    texts, labels = toy.corpus(40, seed=5)
    (tmp_path / "outside.txt").write_text("\n".join(OUT_OF_SCOPE))
    flags = ["--data", toy.write_csv(tmp_path / "a.csv", texts, labels), "--json"]
    flags += ["--out-of-scope", tmp_path / "outside.txt"]
    (point,) = json_lines(kimcnn("evaluate", saved, *flags, "--precision", 0.9))
    inside, outside = (
        classifier.predict_proba(part).max(axis=1) >= point["threshold"]
        for part in (texts, OUT_OF_SCOPE)
    )
    assert 0 < outside.sum() == point["out_of_scope_answered"] <= 4
    assert point["precision"] == inside.sum() / (inside.sum() + outside.sum()) >= 0.9
    assert point["coverage_interval"][0] < point["coverage"] == inside.mean()
    (never_abstaining,) = json_lines(kimcnn("evaluate", saved, *flags, "--threshold", 0))
    assert (never_abstaining["precision"], never_abstaining["coverage"]) == (40 / 48, 1)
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


def test_a_multi_label_model_has_an_operating_point(multi_label_classifier, multi_label_corpus):
    result = multi_label_classifier.evaluate(*multi_label_corpus, precision=0.9)
    assert result["coverage"] > 0.9


def test_evaluate_says_which_threshold_to_store(kimcnn, classifier, saved, data):
    assert (
        "on new texts, store" in kimcnn("evaluate", saved, "--data", data, "--precision", 0.9).out
    )
    outside = toy.corpus(60, cues={"x": ["a"]})[0]
    result = classifier.evaluate(*toy.corpus(), precision=0.9, out_of_scope=outside)
    assert result["supported"]["threshold"] > result["threshold"]
    assert result["supported"]["precision"] > 0.92 > result["precision"] >= 0.9

    result = classifier.evaluate(*toy.corpus(40), precision=0.95)
    assert result["precision"] == 1 and result["supported"] is None
    assert "at least 50 rows are needed" in result["unsupported_reason"]
