"""Comparing a new model with an old one."""

import json
from dataclasses import replace

import pytest
import toy
from scipy import stats
from sklearn.base import clone

from kimcnn_tf import KimCNNError
from kimcnn_tf.cli import compare as compare_command
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring.compare import compare
from kimcnn_tf.scoring.gate import Gate

pytestmark = pytest.mark.usefixtures("without_saved_model")


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


@pytest.fixture(scope="module")
def worse(classifier, tmp_path_factory):
    """A saved model that takes a pony for the sky."""
    texts, labels = toy.corpus()
    labels = ["sky" if "pony" in text else y for text, y in zip(texts, labels, strict=True)]
    return clone(classifier).fit(texts, labels).save(tmp_path_factory.mktemp("worse"))


def new_rows(count):
    """Different texts that no model has trained on."""
    texts, labels = toy.corpus(count, seed=1)
    return [f"{text} {i % 100} x {i // 100}" for i, text in enumerate(texts)], labels


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return toy.write_csv(tmp_path_factory.mktemp("gate") / "gate.csv", *new_rows(300))


def test_compare_gates_a_roll_out(kimcnn, saved, worse, gate):
    texts, _ = new_rows(300)
    (result,) = json_lines(kimcnn("compare", saved, worse, "--data", gate, "--json", status=1))
    assert (result["fixed"], result["broken"]) == (0, sum("pony" in text for text in texts))
    assert result["p_value"] == pytest.approx(stats.binomtest(0, result["broken"]).pvalue)
    assert result["worse_classes"][0]["label"] == "pets"
    assert "significantly better" in kimcnn("compare", worse, saved, "--data", gate).out


def test_max_drop_can_allow_a_significant_drop(kimcnn, saved, worse, gate):
    (result,) = json_lines(
        kimcnn("compare", saved, worse, "--data", gate, "--max-drop", 20, "--json")
    )
    assert result["worse"] and result["passed"] and not result["too_few_rows"]


def test_few_rows_fail_however_often_they_are_copied(kimcnn, saved, tmp_path):
    texts, labels = new_rows(40)
    rows = toy.write_csv(tmp_path / "a.csv", texts * 10, labels * 10)
    printed = kimcnn("compare", saved, saved, "--data", rows, status=1).out
    assert "40 new texts are too few to rule out a drop of 5 points" in printed
    assert "about 172 are needed" in printed


def test_training_rows_are_left_out(kimcnn, classifier, saved, worse, data):
    (result,) = json_lines(kimcnn("compare", worse, saved, "--data", data, "--json", status=1))
    assert (result["count"], result["left_out"], result["new"]) == (0, len(toy.corpus()[0]), None)
    assert (
        "0 new texts are too few" in kimcnn("compare", worse, saved, "--data", data, status=1).out
    )
    texts, labels = new_rows(300)
    old_texts, old_labels = toy.corpus()
    shouted = [f"{text.upper()}!" for text in old_texts]
    assert classifier.compare(worse, texts + shouted, labels + old_labels)["count"] == 300


def test_a_lost_class_fails_whatever_the_limit(classifier):
    without_sky = {label: cues for label, cues in toy.CUES.items() if label != "sky"}
    new = clone(classifier).fit(*toy.corpus(500, cues=without_sky))
    result = new.compare(classifier, *new_rows(300), max_drop=90)
    assert "has lost sky" in result["failures"][0]


def test_the_gate_judges_coverage_under_the_stored_threshold(
    kimcnn, classifier, monkeypatch, tmp_path
):
    def open_with_threshold(path):
        """Take a model's path for its threshold, which saves an export for each."""
        threshold = float(path.name) or None
        return Predictor(replace(classifier._version.model, abstain_threshold=threshold))

    monkeypatch.setattr(compare_command, "open_predictor", open_with_threshold)
    texts = ["a cat 1", "a cat 2", "a cat 3", "we saw"]
    labels = ["pets", "pets", "sky", "Food"]
    flags = "--max-drop", 100, "--data", toy.write_csv(tmp_path / "a.csv", texts, labels)
    (result,) = json_lines(kimcnn("compare", 0, 0.9, *flags, "--min-coverage", 0.75, "--json"))
    assert (result["old"]["threshold"], result["old"]["coverage"]) == (None, 1)
    assert (result["new"]["precision"], result["new"]["coverage"]) == (2 / 3, 0.75)
    printed = kimcnn("compare", 0, 0.9, *flags, "--min-coverage", 0.8, status=1)
    assert "Coverage is 75.00%" in printed.out

    flags = "--data", toy.write_csv(tmp_path / "b.csv", ["we saw", "very old"], ["Food", "sky"])
    assert "answers nothing" in kimcnn("compare", 0, 1, *flags, status=1).out
    kimcnn("compare", 0, 1, *flags, "--max-drop", 100, "--min-coverage", 0, status=1)
    kimcnn("compare", 1, 0, *flags, "--max-drop", 100)


@pytest.mark.parametrize(
    ("name", "value"), [("max_drop", -1), ("max_drop", float("nan")), ("min_coverage", 80)]
)
def test_a_bad_limit_is_refused(kimcnn, classifier, saved, data, name, value):
    flag = "--" + name.replace("_", "-")
    printed = kimcnn("compare", saved, saved, "--data", data, flag, value, status=2)
    assert f"{flag} must be" in printed.err
    with pytest.raises(KimCNNError, match=f"{name} must be"):
        classifier.compare(classifier, ["a cat"], ["pets"], **{name: value})


def test_multi_label_models_are_compared_by_micro_f1(multi_label_classifier, multi_label_corpus):
    texts, labels = multi_label_corpus
    # The second model learns that a pony is also food.
    wrong_labels = [
        sorted({*row, "Food"}) if "pony" in text else row
        for text, row in zip(texts, labels, strict=True)
    ]
    worse = clone(multi_label_classifier).fit(texts, wrong_labels)
    texts = [f"{text} {i % 100} x {i // 100}" for i, text in enumerate(texts)]
    good_scores = multi_label_classifier.evaluate(texts, labels)
    worse_scores = worse.evaluate(texts, labels)

    result = worse.compare(multi_label_classifier, texts, labels)
    assert result["worse"]
    assert result["drop"] == pytest.approx(
        100 * (good_scores["micro_f1"] - worse_scores["micro_f1"])
    )
    lost = round(len(texts) * (good_scores["exact_match"] - worse_scores["exact_match"]))
    assert result["broken"] - result["fixed"] == lost > 0
    assert result["worse_classes"][0]["label"] == "Food"
    example = result["broken_examples"][0]
    assert example["old"] == example["label"] != example["new"]


def test_a_new_class_that_no_row_has_is_no_drop_in_macro_f1():
    new = replace(toy.random_model(multi_label=True), thresholds=(0.3, 0.3, 1.0))
    [output] = new.weights.head
    narrower = output._replace(kernel=output.kernel[:, :2], bias=output.bias[:2])
    weights = replace(new.weights, head=(narrower,))
    old = replace(new, classes=("a", "b"), weights=weights, thresholds=(0.3, 0.3))
    rows = Examples.collect((text, ("a", "b")) for text in toy.corpus()[0])
    result = compare(Predictor(old), Predictor(new), rows, Gate(metric="macro-f1"))
    assert result.old.macro_f1 > result.new.macro_f1
    assert result.drop == 0
