"""Comparing a new model with an old one."""

import json
from dataclasses import replace

import numpy as np
import pytest
import toy
from scipy import stats
from sklearn.base import clone

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.analysis.compare import mcnemar, rows_needed
from kimcnn_tf.cli import compare as compare_command
from kimcnn_tf.runtime.predictor import Predictor


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


@pytest.fixture(scope="module")
def worse(classifier, tmp_path_factory):
    """A saved model that takes a pony for the sky."""
    texts, labels = toy.corpus()
    labels = ["sky" if "pony" in text else y for text, y in zip(texts, labels, strict=True)]
    return clone(classifier).fit(texts, labels).save(tmp_path_factory.mktemp("worse"))


def test_compare_gates_a_roll_out(kimcnn, saved, worse, data):
    texts, _ = toy.corpus()
    (result,) = json_lines(kimcnn("compare", saved, worse, "--data", data, "--json", status=1))
    assert (result["fixed"], result["broken"]) == (0, sum("pony" in text for text in texts))
    assert result["p_value"] == pytest.approx(stats.binomtest(0, result["broken"]).pvalue)
    assert result["worse_classes"][0]["label"] == "pets"
    assert "significantly better" in kimcnn("compare", worse, saved, "--data", data).out


def test_max_drop_can_allow_a_significant_drop(kimcnn, saved, worse, data):
    printed = kimcnn("compare", saved, worse, "--data", data, "--max-drop", 20, "--json")
    (result,) = json_lines(printed)
    assert result["worse"] and result["passed"] and not result["too_few_rows"]
    assert "too few" not in printed.err


def test_a_large_drop_on_few_rows_is_named_and_can_be_gated(kimcnn, saved, worse, tmp_path):
    texts = ["a pony"] * 5 + ["a cat"] * 35
    labels = ["pets"] * 36 + ["Food"] * 4
    command = "compare", saved, worse, "--data", toy.write_csv(tmp_path / "a.csv", texts, labels)
    printed = kimcnn(*command)
    assert "90.00%" in printed.out and "77.50%" in printed.out
    assert "Passed, but accuracy fell by 12.50 points, and the rows are too few" in printed.out
    assert "40 rows are too few to detect a drop of 5 points" in printed.err
    assert "the limit is 5." in kimcnn(*command, "--max-drop", 5, status=1).out
    kimcnn(*command, "--max-drop", 0, status=1)
    kimcnn(*command, "--max-drop", 12.5)

    result = TextClassifier.load(worse).compare(saved, texts, labels, max_drop=5)
    assert (result["passed"], result["worse"], result["drop"]) == (False, False, 12.5)


def test_the_gate_judges_coverage_under_the_stored_threshold(
    kimcnn, classifier, monkeypatch, tmp_path
):
    def open_with_threshold(path):
        """Take a model's path for its threshold, which saves an export for each."""
        threshold = float(path.name) or None
        return Predictor(replace(classifier._version.model, abstain_threshold=threshold))

    monkeypatch.setattr(compare_command, "open_predictor", open_with_threshold)
    texts = ["a cat", "a cat", "a cat", "we saw"]
    labels = ["pets", "pets", "sky", "Food"]
    flags = "--data", toy.write_csv(tmp_path / "a.csv", texts, labels)
    (result,) = json_lines(kimcnn("compare", 0, 0.9, *flags, "--min-coverage", 0.75, "--json"))
    assert (result["old"]["threshold"], result["old"]["coverage"]) == (None, 1)
    assert (result["new"]["precision"], result["new"]["coverage"]) == (2 / 3, 0.75)
    printed = kimcnn("compare", 0, 0.9, *flags, "--min-coverage", 0.8, status=1)
    assert "Coverage is 75.00%" in printed.out

    flags = "--data", toy.write_csv(tmp_path / "b.csv", ["we saw", "very old"], ["Food", "sky"])
    assert "answers nothing" in kimcnn("compare", 0, 1, *flags, status=1).out
    kimcnn("compare", 0, 1, *flags, "--max-drop", 100, "--min-coverage", 0, status=1)
    kimcnn("compare", 1, 0, *flags)


@pytest.mark.parametrize(
    ("name", "value"), [("max_drop", -1), ("max_drop", float("nan")), ("min_coverage", 80)]
)
def test_a_bad_limit_is_refused(kimcnn, classifier, saved, data, name, value):
    flag = "--" + name.replace("_", "-")
    printed = kimcnn("compare", saved, saved, "--data", data, flag, value, status=2)
    assert f"{flag} must be" in printed.err
    with pytest.raises(KimCNNError, match=f"{name} must be"):
        classifier.compare(classifier, ["a cat"], ["pets"], **{name: value})


@pytest.mark.parametrize("percent_fixed", [0, 2, 8])
def test_the_rows_needed_detect_a_drop_about_four_times_in_five(percent_fixed):
    count = rows_needed(fixed=percent_fixed, broken=percent_fixed, count=100)
    percents = np.array([percent_fixed, percent_fixed + 5, 95 - 2 * percent_fixed])
    samples = np.random.default_rng(0).multinomial(count, percents / 100, size=1000)
    power = np.mean([mcnemar(fixed, broken) < 0.05 for fixed, broken, _ in samples])
    assert 0.72 < power < 0.88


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
