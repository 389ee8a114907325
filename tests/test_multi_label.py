"""Multi-label data, from the first labels to the gate."""

import json
from dataclasses import replace

import numpy as np
import pytest
import toy
from sklearn.metrics import f1_score

from kimcnn_tf import TextClassifier
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.runtime.predictions import predictions
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.scoring import gate
from kimcnn_tf.scoring.calibration import fit_thresholds
from kimcnn_tf.scoring.gate import Gate
from kimcnn_tf.scoring.metrics import decide, given_labels
from kimcnn_tf.scoring.operating_points import PrecisionCoverageCurve
from kimcnn_tf.scoring.scores import score

pytestmark = pytest.mark.usefixtures("without_saved_model")

NAMES = list(toy.CUES)
CUES = toy.CUES | {"late_refund": ["refund"]}


def rows(count, seed, classes=NAMES):
    """Return texts that have a cue word for each of their none, one or two labels."""
    rng = np.random.default_rng(seed)
    result = []
    for _ in range(count):
        labels = rng.choice(classes, rng.choice([0, 1, 1, 2, 2]), replace=False).tolist()
        words = [*rng.choice(toy.FILLER, 5), *(rng.choice(CUES[label]) for label in labels)]
        result.append((" ".join(rng.permutation(words)), labels))
    return result


def write(path, labelled):
    texts, labels = zip(*labelled, strict=True)
    return toy.write_csv(path, texts, [",".join(each) for each in labels])


def random_decisions(seed, count=300):
    predictor = Predictor(toy.random_model(seed, multi_label=True))
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(toy.FILLER, 5)) for _ in range(count)]
    labels = [tuple(label for label in ("a", "b") if rng.random() < 0.5) for _ in texts]
    examples = Examples.collect(zip(texts, labels, strict=True))
    return predictor, examples, decide(predictor, examples)


def test_the_walk_through(kimcnn, tmp_path, vectors):
    train = ["train", "--vectors", vectors, *toy.QUICK_FLAGS, "--epochs", 12, "--out", tmp_path]
    test = write(tmp_path / "test.csv", [row for row in rows(500, 2, list(CUES)) if row[1]])
    dev = write(tmp_path / "dev.csv", [row for row in rows(300, 4) if row[1]])
    (tmp_path / "classes.txt").write_text("\n".join(CUES))

    # The model in use gives one label to each text. It is scored on all the labels.
    single = [(text, labels) for text, labels in rows(600, 0) if len(labels) == 1]
    kimcnn(*train, "--data", write(tmp_path / "single.csv", single))
    scores = json.loads(kimcnn("evaluate", tmp_path, "--data", test, "--json").out)
    assert [row["label"] for row in scores["per_class"]] == [*NAMES, "late_refund"]
    assert 0.4 < scores["micro_f1"] < 0.8 and "accuracy" not in scores

    # The first round of labels has no row of one listed class.
    first = write(tmp_path / "round1.csv", [row for row in rows(400, 1) if row[1]])
    train += ["--multi-label", "--classes", tmp_path / "classes.txt"]
    printed = kimcnn(*train, "--data", first, "--dev", dev, "--test", test)
    report = (tmp_path / "reports/2.html").read_text()
    assert "Test micro-F1" in printed.out and "dev micro-F1" in printed.err
    assert "Missing: <bdi>late_refund</bdi>. Extra: <bdi>none</bdi>" in report
    shown = printed.out + printed.err + kimcnn("info", tmp_path / "2").out
    assert "accuracy" not in (shown + report.partition("<h2>Settings")[0]).lower()

    backlog = rows(600, 3) + [
        (f"we saw some {word} refund", ["late_refund"]) for word in toy.FILLER
    ]
    write(tmp_path / "backlog.csv", backlog)
    suggest = ["suggest", tmp_path, "--input", tmp_path / "backlog.csv", "--count", 10, "--json"]
    suggested = [json.loads(line)["text"] for line in kimcnn(*suggest).out.splitlines()]
    assert len(suggested) == 10 and sum("refund" in text for text in suggested) >= 5

    second = write(tmp_path / "round2.csv", [row for row in rows(400, 5, list(CUES)) if row[1]])
    printed = kimcnn(*train, "--data", first, second, "--dev", dev, "--precision", 0.9)
    assert "recall" in printed.out
    explained = json.loads(kimcnn("explain", tmp_path, "the cat saw a moon", "--json").out)
    assert {explained["label"], explained["other_labels"][0]["label"]} == {"pets", "sky"}

    old, new = tmp_path / "1", tmp_path / "3"
    assert "micro-F1" in kimcnn("compare", old, new, "--data", test).out
    assert "Micro-F1 fell" in kimcnn("compare", new, tmp_path / "2", "--data", test, status=1).out
    back = ["compare", new, old, "--data", test, "--metric"]
    assert "Macro-F1 fell" in kimcnn(*back, "macro-f1", status=1).out
    assert "Exact match fell" in kimcnn(*back, "accuracy", status=1).out
    assert set(TextClassifier.load(tmp_path).classes_) == set(CUES)


def sklearn_f1(decisions, average, rows=slice(None)):
    y_true, y_pred = np.zeros((2, len(decisions), len(decisions.classes)), int)
    y_true[decisions.true.rows, decisions.true.classes] = 1
    y_pred[decisions.given.rows, decisions.given.classes] = 1
    return f1_score(y_true[rows], y_pred[rows], average=average, zero_division=0)


def test_macro_f1_counts_a_class_that_never_occurs_as_scikit_learn_does():
    predictor, examples, _ = random_decisions(0)
    model = replace(predictor.model, thresholds=(0.2, 0.5, 1.0))
    decisions = decide(Predictor(model), examples)
    assert 2 not in decisions.given.classes
    assert score(decisions).macro_f1 == pytest.approx(sklearn_f1(decisions, "macro"))


@pytest.mark.parametrize("threshold", [0.0, 0.6, 0.9])
def test_precision_and_recall_cover_every_label_that_predict_gives(threshold):
    predictor, examples, decisions = random_decisions(1)
    outside = ["moon cat", "sun"]
    point = PrecisionCoverageCurve(decisions, given_labels(predictor, outside)).at(threshold)
    given = [each.labels for each in predictions(predictor, examples.texts, None, threshold)]
    stray = [each.labels for each in predictions(predictor, outside, None, threshold)]
    num_right = sum(len(set(a) & set(b)) for a, b in zip(given, examples.labels, strict=True))
    assert point.precision == pytest.approx(num_right / sum(map(len, given + stray)))
    assert point.recall == pytest.approx(num_right / sum(map(len, examples.labels)))
    assert point.coverage == pytest.approx(np.mean([bool(labels) for labels in given]))
    assert point.out_of_scope_answered == sum(map(bool, stray))


def test_the_variance_of_an_f1_change_is_the_jackknifes():
    old, new = (random_decisions(seed, count=40)[2] for seed in (1, 2))
    tests = {
        "micro": gate.micro_f1_change(old, new),
        "macro": gate.macro_f1_change(old, new),
    }
    for average, change in tests.items():
        drops = [
            sklearn_f1(old, average, kept) - sklearn_f1(new, average, kept)
            for kept in ~np.eye(40, dtype=bool)
        ]
        assert change.variance == pytest.approx(40 * 39 * np.var(drops))


def test_a_few_rows_on_which_two_models_agree_do_not_pass():
    decisions = random_decisions(1, count=500)[2]
    few = gate.micro_f1_change(*[decisions.take(np.arange(20))] * 2)
    assert "too few" in Gate().judge_score(few, "Micro-F1")[0]
    assert not Gate().judge_score(gate.micro_f1_change(decisions, decisions), "Micro-F1")


def test_only_a_class_with_many_rows_gets_a_threshold_far_from_the_common_one():
    rng = np.random.default_rng(0)
    shares = np.array([0.3, 0.3, 0.3, 0.3, 0.0008])
    y_true = rng.random((5000, 5)) < shares
    logits = np.where(y_true, 2.0, -3.0) + rng.normal(0, 1, y_true.shape)
    logits[:, 3:] -= 2  # both classes would do best with a low threshold
    common, _, _, frequent, rare = fit_thresholds(logits, y_true)
    assert frequent < rare - 0.05
    assert abs(rare - common) < 0.15
