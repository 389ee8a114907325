"""One class's operating point, and the figures that show how a rare class fares."""

import csv
import json
import random
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pytest
import tensorflow as tf
import toy
from sklearn import metrics

from kimcnn_tf import TextClassifier, build_model
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.scoring.metrics import Decisions, average_precisions
from kimcnn_tf.scoring.operating_points import PrecisionCoverageCurve, PrecisionRecallCurve
from kimcnn_tf.store import folder
from kimcnn_tf.training.held_out import train_folds
from kimcnn_tf.training.warm_start import network_weights

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
QUICK = {"mode": "rand", "min_count": 1, "linear": "off", **toy.QUICK, "epochs": 2}
FLAGS = "--mode rand --min-count 1 --linear off --maps 8 --widths 1 --epochs 3 --learning-rate 0.02"


def tweets(count, seed):
    """A tenth are rude. "ugh" is in most of those, and in more of the others."""
    rng = random.Random(seed)
    words = [a + b for a in ("ba", "ko", "mi", "su") for b in ("le", "ta", "no", "ri", "pe")]
    labels = ["rude" if n % 10 == 0 else "fine" for n in range(count)]
    signs = [rng.random() < (0.9 if label == "rude" else 0.15) for label in labels]
    return [" ".join(rng.sample(words, 4) + ["ugh"] * sign) for sign in signs], labels


NEW = tweets(1000, seed=1)


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    """A classifier with a positive class, its version, and a file of new rows."""
    base = tmp_path_factory.mktemp("rare")
    classifier = TextClassifier(positive="RUDE", **QUICK).fit(*tweets(800, 0), dev=tweets(2500, 2))
    return classifier, classifier.save(base), toy.write_csv(base / "new.csv", *NEW)


def test_a_text_gets_the_class_from_its_threshold_on(rare):
    classifier, version, _ = rare
    stored = folder.load(version).model.positive
    probabilities = classifier.predict_proba(NEW[0])
    expected = np.where(probabilities[:, 1] >= stored.threshold, "rude", "fine")
    assert stored.label == "rude" and stored.threshold < 0.5
    assert (classifier.predict(NEW[0]) == expected).all()
    likeliest = classifier.classes_[probabilities.argmax(axis=1)]
    f1 = [metrics.f1_score(NEW[1], each, pos_label="rude") for each in (expected, likeliest)]
    assert f1[0] > f1[1] + 0.1


def test_every_interface_obeys_it(rare, kimcnn, tmp_path):
    classifier, version, path = rare
    texts = NEW[0]
    expected = classifier.predict(texts).tolist()
    scores = classifier.predict_proba(texts)[np.arange(1000), np.equal(expected, "rude") * 1]
    assert scores.min() < 0.5
    results = classifier.classify(texts)
    assert [each["label"] for each in results] == expected
    np.testing.assert_array_equal([each["score"] for each in results], scores)
    assert [each["label"] for each in classifier.explain(texts)] == expected
    table = classifier.predict_table(pa.table({"text": texts}))
    assert table["predicted_label"].to_pylist() == expected
    printed = kimcnn("predict", version, "--input", path).out.splitlines()
    assert [line.split()[0] for line in printed] == expected

    served = tf.saved_model.load(str(version)).signatures["serving_default"](
        text=tf.constant(texts)
    )
    assert [label.decode() for label in served["label"].numpy()] == expected
    np.testing.assert_allclose(served["score"], scores, atol=1e-3)
    kimcnn("export", version, "--small", "--onnx", tmp_path / "a.onnx", "--out", tmp_path)
    stored = folder.load(version).model.positive
    assert folder.load(tmp_path).model.positive == stored
    metadata = {each.key: each.value for each in onnx.load(tmp_path / "a.onnx").metadata_props}
    threshold = pytest.approx(stored.threshold)
    assert json.loads(metadata["positive"]) == {"label": "rude", "threshold": threshold}


def test_otherwise_a_text_gets_the_likeliest_other_class():
    model = toy.random_model()
    probabilities = np.array([[0.6, 0.1, 0.3], [0.8, 0.1, 0.1], [0.2, 0.5, 0.3]], np.float32)
    plain = Decisions.of(
        list(model.classes), np.arange(3), np.zeros(3, int), probabilities, np.arange(3)
    )
    for number, threshold, expected in [(0, 0.7, [2, 0, 1]), (2, 0.25, [2, 0, 2])]:
        positive = model.with_threshold(threshold, model.classes[number])
        assert positive.top_classes(probabilities).tolist() == expected
        assert plain.decided_by(positive).given.classes.tolist() == expected


def test_evaluate_measures_and_finds_thresholds(rare, kimcnn):
    classifier, version, path = rare
    result = classifier.evaluate(*NEW)
    predicted = classifier.predict(NEW[0])
    point = result["positive"]
    assert point["precision"] == metrics.precision_score(NEW[1], predicted, pos_label="rude")
    assert point["catches"] + point["misses"] == pytest.approx(100)
    assert point["false_alarms"] == sum((predicted == "rude") & np.equal(NEW[1], "fine"))
    assert result["majority_accuracy"] == 0.9
    higher = classifier.evaluate(*NEW, recall=0.95)
    assert higher["positive"]["recall"] > 0.95 and higher["accuracy"] < result["accuracy"]
    assert "do not support" in classifier.evaluate(*NEW, precision=0.9)["unsupported_reason"]
    printed = kimcnn("evaluate", version, "--data", path, "--precision", 0.2).out
    assert printed.startswith("macro-F1") and "false alarms" in printed and "--threshold" in printed
    assert "Always answering 'fine' has accuracy 90.00%" in printed
    assert "The worst class is 'rude'" in printed


def test_export_sets_it_and_compare_judges_it(rare, kimcnn, tmp_path):
    _, version, path = rare
    kimcnn("export", version, "--threshold", 0, "--out", tmp_path)
    assert folder.load(tmp_path).model.positive is None
    assert "--threshold" in kimcnn("export", tmp_path, "--positive", "rude", status=2).err
    assert "--positive" in kimcnn("export", tmp_path, "--threshold", 0.29, status=2).err
    kimcnn("export", tmp_path, "--positive", "rude", "--threshold", 0.9)
    assert folder.load(tmp_path).model.positive == ("rude", 0.9, True)
    assert "rude from 0.9" in kimcnn("info", tmp_path).out
    # The new model is the more accurate, since it never flags a text.
    assert "F1 of 'rude' fell" in kimcnn("compare", version, tmp_path, "--data", path, status=1).out


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_continued_model_keeps_the_class(rare, tmp_path, is_fixed):
    parent = folder.load(rare[1]).model
    parent = replace(parent, positive=parent.positive._replace(threshold=0.77, is_fixed=is_fixed))
    child = TextClassifier(init_from=toy.write_version(parent, tmp_path / "1"), epochs=1)
    child.set_params(map_labels={"rude": "bad"}).fit(*tweets(200, 3), dev=tweets(2500, 4))
    point = child.evaluate(*NEW)["positive"]
    assert point["label"] == "bad" and (point["threshold"] == 0.77) == is_fixed


def test_a_run_prints_the_point_and_draws_its_curve(kimcnn, tmp_path):
    data = toy.write_csv(tmp_path / "a.csv", *tweets(1000, 0))
    flags = ["--data", data, "--out", tmp_path, *FLAGS.split()]
    assert "--positive" in kimcnn("train", *flags, "--recall", 0.7, status=2).err
    assert "one of the classes" in kimcnn("train", *flags, "--positive", "x", status=2).err
    printed = kimcnn("train", *flags, "--positive", "rude", "--recall", 0.9).out
    assert "Test macro-F1" in printed and "held out at random" in printed
    assert "TF-IDF has macro-F1" in printed and "catches" in printed
    assert TextClassifier.load(tmp_path).evaluate(*NEW)["positive"]["recall"] > 0.9
    assert "precision by recall" in (tmp_path / "reports/1.html").read_text()


@pytest.mark.parametrize("target", [{"precision": 0.8}, {"recall": 0.8}])
def test_at_most_a_tenth_of_the_thresholds_miss_their_target(target):
    from threshold import simulate_rare_class

    result = simulate_rare_class(2000, num_runs=200, **target)
    assert result.stored > 0.5 and result.missed <= 0.1


def test_average_precision_is_scikit_learns():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1, 1, 1], 300).round(1)
    y_true = rng.integers(3, size=300)
    decisions = Decisions.of([0, 1, 2], y_true, y_true, probabilities, np.arange(300))
    expected = metrics.average_precision_score(y_true, probabilities, average=None)
    np.testing.assert_allclose(average_precisions(decisions), expected)


def test_a_recall_holds_if_the_folds_score_higher_than_the_final_model(monkeypatch):
    def overconfident_folds(*arguments, **keywords):
        for fold in train_folds(*arguments, **keywords):
            *hidden, output = fold.model.weights.head
            shifted = output._replace(bias=output.bias + np.float32([0, 2]))
            weights = replace(fold.model.weights, head=(*hidden, shifted))
            yield replace(fold, model=replace(fold.model, weights=weights))

    monkeypatch.setattr("kimcnn_tf.training.threshold.train_folds", overconfident_folds)
    classifier = TextClassifier(positive="rude", recall=0.7, **QUICK).fit(*tweets(1500, 0))
    assert 0.7 < classifier.evaluate(*NEW)["positive"]["recall"] < 0.97


@pytest.mark.parametrize(
    ("threshold", "recall", "expected"),
    [
        (0.25, 0.7, 0.25),
        (0.45, 0.7, 0.45),
        (0.85, 0.7, 0.125),  # 18 of 20 catches support 70%
        (0.99, 0.7, 0.125),
        (0.85, 0.95, 0.025),  # 20 texts are too few for 95%, so all are caught
    ],
)
def test_only_a_clear_miss_lowers_a_threshold(threshold, recall, expected):
    scores = np.append(np.arange(20) / 20 + 0.05, np.zeros(500)).clip(max=0.98)
    y_true = np.repeat([1, 0], [20, 500])
    probabilities = np.column_stack([1 - scores, scores])
    decisions = Decisions.of(["a", "b"], y_true, y_true, probabilities, np.arange(520))
    lowered = PrecisionRecallCurve(decisions, "b").lowered_for_recall(threshold, recall)
    assert lowered == pytest.approx(expected)


def test_a_class_far_below_the_precision_is_named():
    y_pred = np.repeat([0, 1], [950, 50])
    y_true = np.repeat([0, 1], [975, 25])
    decisions = Decisions.of(["a", "b"], y_true, y_pred, np.eye(2)[y_pred], np.arange(1000))
    point = PrecisionCoverageCurve(decisions).for_supported_precision(0.95)
    assert [each.precision for each in point.by_class] == [1, 0.5]
    assert "'b' has a precision of only 50.0%" in point.shortfalls(0.95)[0]


def test_a_threshold_that_changes_no_answer_is_refused(classifier):
    with pytest.raises(KimCNNError, match="above 0.3333.*--positive"):
        classifier.classify(["a cat"], threshold=0.3)


def test_balancing_shifts_the_biases_by_half_the_log_of_the_shares():
    balanced = TextClassifier(class_weight="balanced", recipe="linear", mode="rand", epochs=1)
    rows = tweets(400, 0)
    models = [
        balanced.set_params(class_weight=weight).fit(*rows)._version.model
        for weight in ("off", "balanced")
    ]
    shift = models[1].weights.head[-1].bias - models[0].weights.head[-1].bias
    assert shift[1] - shift[0] == pytest.approx(0.5 * np.log(9), abs=0.02)
    np.testing.assert_allclose(*(network_weights(each).head[-1].bias for each in models), atol=1e-5)


def test_the_shift_outlasts_calibration_on_folds_and_a_new_class(tmp_path):
    balanced = TextClassifier(class_weight="balanced", **QUICK).fit(*tweets(200, 0))
    shift = balanced._version.model.logit_shift
    assert shift[1] - shift[0] == pytest.approx(0.5 * np.log(9), abs=0.1)
    texts = [f"buy {text}" for text in tweets(100, 5)[0]]
    child = TextClassifier(init_from=balanced.save(tmp_path)).fit(texts, ["spam"] * 100)
    np.testing.assert_allclose(child._version.model.logit_shift, [*shift, 0], atol=1e-5)


def test_the_shift_stays_with_the_weights_that_hold_it():
    balanced = TextClassifier(class_weight="balanced", **QUICK).fit(*tweets(200, 0))
    copy = balanced.model_
    balanced.model_ = copy
    assert balanced._version.model.logit_shift.any()
    balanced.model_ = build_model(np.ones((copy.num_words, 4)), 2, "rand", maps=2)
    assert not balanced._version.model.logit_shift.any()


def test_a_parent_that_knows_every_row_keeps_its_threshold_or_refuses_at_once(
    tmp_path, monkeypatch
):
    rows = tweets(800, 0)
    parent = TextClassifier(precision=0.85, **QUICK).fit(*rows)
    threshold = parent._version.model.abstain_threshold
    version = parent.save(tmp_path)
    strays = [f"nothing {word}" for word in map(chr, range(0x4E00, 0x4E40))]
    child = TextClassifier(init_from=version).fit(*rows, out_of_scope=strays)
    assert child._version.model.abstain_threshold == threshold
    monkeypatch.delattr("kimcnn_tf.training.run.train")
    with pytest.raises(KimCNNError, match="never trained on"):
        TextClassifier(init_from=version, positive="rude").fit(*rows)


def test_scores_gives_every_class_in_every_output(classifier, saved, data, kimcnn, tmp_path):
    texts = toy.corpus()[0]
    expected = classifier.predict_proba(texts)
    names = [f"score_{label}" for label in classifier.classes_]
    command = ["predict", saved, "--input", data, "--scores"]
    kimcnn(*command, "--out", tmp_path / "a.csv")
    for content in kimcnn(*command, "--csv").out, (tmp_path / "a.csv").read_text():
        rows = [
            [float(row[name]) for name in names] for row in csv.DictReader(content.splitlines())
        ]
        np.testing.assert_allclose(rows, expected, atol=1e-6)
    first = json.loads(kimcnn(*command, "--json").out.splitlines()[0])["scores"]
    assert first == classifier.classify(texts, scores=True)[0]["scores"]
    assert first == dict(zip(classifier.classes_, expected[0].tolist(), strict=True))
    assert all(label in kimcnn(*command).out.splitlines()[0] for label in classifier.classes_)
    table = classifier.predict_table(pa.table({"text": texts}), scores=True)
    np.testing.assert_array_equal(table[names[1]], expected[:, 1])


def test_a_threshold_does_not_flatter_the_rows_that_chose_it():
    rng = np.random.default_rng(0)
    model = replace(toy.random_model(), classes=(0, 1, 2))
    f1 = np.zeros(2)
    for _ in range(30):  # the scores are noise, so no threshold is truly better than flagging all
        probabilities = rng.dirichlet([1, 1, 1], 100)
        y_true = (np.arange(100) < 8).astype(int)
        decisions = Decisions.of([0, 1, 2], y_true, y_true, probabilities, np.arange(100))
        curve = PrecisionRecallCurve(decisions, 1)
        threshold = curve.choose_threshold(None, None)
        for i, own in enumerate([None, curve.cross_fitted_thresholds(None, None, threshold)]):
            decided = decisions.decided_by(model.with_threshold(threshold, 1), own)
            f1[i] += decided.by_class.f1[1] / 30
    assert f1[0] > 0.2 and f1[1] < 2 * 8 / 108


def test_the_gate_needs_texts_of_the_class(rare):
    texts = [text for text, label in zip(*NEW, strict=True) if label == "fine"]
    assert not rare[0].compare(rare[0], texts, ["fine"] * len(texts))["passed"]
