"""Choosing, measuring and storing a threshold for abstaining."""

import json

import tensorflow as tf
import toy

from kimcnn_tf import TextClassifier

OUT_OF_SCOPE = list(dict.fromkeys(toy.corpus(80, cues={"x": ["a"]})[0]))[:60]


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def flipped(labels, rows):
    classes = list(toy.CUES)
    return [classes[classes.index(y) - 1] if i in rows else y for i, y in enumerate(labels)]


def test_a_precision_finds_a_threshold_with_a_margin(kimcnn, classifier, saved, tmp_path):
    texts, labels = toy.corpus(seed=5)
    (tmp_path / "outside.txt").write_text("\n".join(OUT_OF_SCOPE))
    flags = ["--data", toy.write_csv(tmp_path / "a.csv", texts, labels), "--json"]
    flags += ["--out-of-scope", tmp_path / "outside.txt"]
    (point,) = json_lines(kimcnn("evaluate", saved, *flags, "--precision", 0.9))
    inside, outside = (
        classifier.predict_proba(part).max(axis=1) >= point["threshold"]
        for part in (texts, OUT_OF_SCOPE)
    )
    assert 0 < outside.sum() == point["out_of_scope_answered"]
    assert point["precision"] == inside.sum() / (inside.sum() + outside.sum()) > 0.92
    assert point["coverage_interval"][0] < point["coverage"] == inside.mean()
    (never_abstaining,) = json_lines(kimcnn("evaluate", saved, *flags, "--threshold", 0))
    assert (never_abstaining["precision"], never_abstaining["coverage"]) == (390 / 450, 1)
    hopeless = classifier.evaluate(texts, flipped(labels, range(390)), precision=0.9)
    assert hopeless["threshold"] is None and "do not support" in hopeless["unsupported_reason"]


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


def test_evaluate_gives_only_a_supported_threshold(kimcnn, classifier, saved, data):
    result = classifier.evaluate(*toy.corpus(), precision=0.9, out_of_scope=OUT_OF_SCOPE)
    assert result["threshold"] == result["supported"]["threshold"] > 0

    result = classifier.evaluate(*toy.corpus(40), precision=0.95)
    assert result["threshold"] is result["precision"] is result["supported"] is None
    assert "at least 50 rows are needed" in result["unsupported_reason"]

    command = "evaluate", saved, "--data", data, "--precision"
    assert "\nthreshold 0.0000, precision 100.0%" in kimcnn(*command, 0.9).out
    assert "\nNo threshold." in kimcnn(*command, 0.999).out
