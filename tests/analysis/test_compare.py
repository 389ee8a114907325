"""Comparing a new model with an old one."""

import json

import pytest
import toy
from scipy import stats
from sklearn.base import clone

from kimcnn_tf import KimCNNError
from kimcnn_tf.analysis.compare import mcnemar


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def test_compare_gates_a_roll_out(kimcnn, classifier, saved, data, tmp_path):
    texts, labels = toy.corpus()
    labels = ["sky" if "pony" in text else y for text, y in zip(texts, labels, strict=True)]
    worse = clone(classifier).fit(texts, labels).save(tmp_path)
    (result,) = json_lines(kimcnn("compare", saved, worse, "--data", data, "--json", status=1))
    assert (result["fixed"], result["broken"]) == (0, sum("pony" in text for text in texts))
    assert result["p_value"] == pytest.approx(stats.binomtest(0, result["broken"]).pvalue)
    assert result["worse_classes"][0]["label"] == "pets"
    assert "significantly better" in kimcnn("compare", worse, saved, "--data", data).out


def test_as_many_fixed_as_broken_is_no_evidence():
    assert mcnemar(fixed=0, broken=0) == 1
    assert mcnemar(fixed=7, broken=7) == 1
    assert mcnemar(fixed=3, broken=9) == pytest.approx(stats.binomtest(3, 12).pvalue)


def test_multi_label_models_are_compared_by_exact_match(multi_label_classifier, multi_label_corpus):
    texts, labels = multi_label_corpus
    # The second model learns that a pony is also food.
    wrong_labels = [
        sorted({*row, "Food"}) if "pony" in text else row
        for text, row in zip(texts, labels, strict=True)
    ]
    worse = clone(multi_label_classifier).fit(texts, wrong_labels)
    good_accuracy = multi_label_classifier.evaluate(texts, labels)["accuracy"]
    worse_accuracy = worse.evaluate(texts, labels)["accuracy"]

    result = worse.compare(multi_label_classifier, texts, labels)
    assert result["worse"]
    lost = round(len(texts) * (good_accuracy - worse_accuracy))
    assert result["broken"] - result["fixed"] == lost > 0
    assert result["worse_classes"][0]["label"] == "Food"
    example = result["broken_examples"][0]
    assert example["old"] == example["label"] != example["new"]


def test_a_multi_label_model_is_not_compared_with_a_single_label_one(
    classifier, multi_label_classifier, multi_label_corpus
):
    with pytest.raises(KimCNNError, match="multi-label"):
        multi_label_classifier.compare(classifier, *multi_label_corpus)
