import json
from types import SimpleNamespace

import numpy as np
import pytest
import toy

from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import encode_labels
from kimcnn_tf.scoring.metrics import Counts, LabelPairs
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.training import linear_models

pytestmark = pytest.mark.usefixtures("without_saved_model")


def run(train_parts, test, classes, multi_label=False):
    """Run the baseline on lists of (text, label), with all that it needs of a model."""
    tokenizer = Tokenizer.new("unicode", 100)
    thresholds = (0.5,) * len(classes) if multi_label else None
    model = SimpleNamespace(thresholds=thresholds, tokenizer=tokenizer, classes=list(classes))
    train = Examples.collect(row for part in train_parts for row in part)
    summary, given = linear_models.run_baseline(model, train, Examples.collect(test))
    true = LabelPairs.of(encode_labels([label for _, label in test], model.classes, multi_label))
    counts = Counts.by_text(true, given)
    return SimpleNamespace(summary=summary, correct=2 * counts.right == counts.true + counts.given)


def cued_rows(classes, seed=0):
    """Return a row for each entry of `classes`, in which one word names the class."""
    fillers = np.random.default_rng(seed).choice(toy.FILLER, (len(classes), 3))
    return [(f"{' '.join(words)} cue{c}", c) for words, c in zip(fillers, classes, strict=True)]


def test_five_thousand_classes_train_on_every_row():
    classes = list(range(5000))
    result = run([cued_rows(classes * 2), cued_rows(classes, 1)], cued_rows(classes, 2), classes)
    assert result.summary.classifier == linear_models.CENTROIDS
    assert result.summary.rows == result.summary.available_rows == 15_000
    assert result.correct.mean() > 0.95


@pytest.mark.parametrize("max_svm_classes", [0, 1000])
def test_a_sample_keeps_every_class(monkeypatch, max_svm_classes):
    monkeypatch.setattr(linear_models, "MAX_BASELINE_TOKENS", 400)
    monkeypatch.setattr(linear_models, "MAX_SVM_CLASSES", max_svm_classes)
    rare = [(f"cue{c} " * 4, c) for c in range(2, 12)]
    result = run([cued_rows([0, 1] * 1000), rare], rare, range(12))
    assert result.summary.rows == 100
    assert "a sample of 100 of the 2,010 rows" in result.summary.description
    assert result.correct.all()


def test_it_reads_word_pairs_and_parts_of_words():
    orders = [("dog bites man", 0), ("man bites dog", 1)] * 5
    assert run([orders], orders, [0, 1]).correct.all()
    inflected = [("talossa", 0), ("kissalle", 1)]
    assert run([[("talosta", 0), ("kissan", 1)]], inflected, [0, 1]).correct.all()


def test_multi_label_rows_need_every_label_right():
    rows = [("cat", ("a",)), ("sun", ("b",)), ("cat sun", ("a", "b")), ("", ())] * 20
    result = run([rows], [*rows[:4], ("cat sun", ("a",))], "abc", multi_label=True)
    assert result.correct.tolist() == [True, True, True, True, False]


@pytest.mark.parametrize(
    ("limit", "flags", "message"),
    [
        ("MAX_BASELINE_TOKENS", [], "a sample of"),
        ("MAX_SVM_WORK", ["--multi-label"], "was skipped"),
    ],
)
def test_a_run_says_when_size_limits_the_baseline(
    kimcnn, quick, tmp_path, monkeypatch, limit, flags, message
):
    monkeypatch.setattr(linear_models, limit, 200)
    printed = kimcnn("train", *quick, *flags, "--out", tmp_path)
    assert message in printed.err
    assert message in (tmp_path / "reports/1.html").read_text()
    record = json.loads((tmp_path / "1/metadata.json").read_text())["record"]
    assert record["baseline"]["rows"] < record["baseline"]["available_rows"]
    assert ("baseline_accuracy" in record) == (record["baseline"]["rows"] > 0)
