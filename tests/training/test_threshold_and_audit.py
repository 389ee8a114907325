"""The threshold that training chooses, cross-validation and the audit."""

import itertools
import json

import numpy as np
import pytest
import toy
from sklearn.base import clone

from kimcnn_tf import TextClassifier
from kimcnn_tf.scoring.metrics import decide
from kimcnn_tf.store import folder
from kimcnn_tf.training import held_out, threshold

pytestmark = pytest.mark.usefixtures("without_saved_model")

OUTSIDE = [" ".join(toy.FILLER[i : i + 3]) for i in range(8)]


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def flipped(labels, rows):
    classes = list(toy.CUES)
    return [classes[classes.index(y) - 1] if i in rows else y for i, y in enumerate(labels)]


def test_training_chooses_a_threshold_out_of_fold(kimcnn, quick, tmp_path):
    (tmp_path / "outside.txt").write_text("\n".join(OUTSIDE * 3))
    flags = "--precision", 0.98, "--out-of-scope", tmp_path / "outside.txt", "--out", tmp_path
    printed = kimcnn("train", *quick, *flags)
    assert "out of fold" in printed.err and "Stored threshold" in printed.out
    answers = TextClassifier.load(tmp_path).classify(["a cat", *OUTSIDE])
    assert answers[0]["label"] == "pets" and sum(a["label"] is None for a in answers) >= 6


def test_too_few_rows_are_refused_before_training(kimcnn, tmp_path):
    data = toy.write_csv(tmp_path / "a.csv", *toy.corpus(40))
    flags = "--mode", "rand", "--precision", 0.95, "--out", tmp_path
    printed = kimcnn("train", "--data", data, *flags, status=2)
    assert "at least 50 rows are needed" in printed.err and "epoch" not in printed.err
    assert not list(tmp_path.rglob("*.pb"))


def test_training_stores_the_supported_threshold(classifier, monkeypatch):
    monkeypatch.setattr(threshold, "MIN_THRESHOLD_TEXTS", 100)
    dev = toy.corpus(seed=1)
    # Texts with a cue of each class get many different scores. Equal ones could not be split.
    cues = list(itertools.product(*toy.CUES.values()))
    outside = [" ".join(words) for each in cues for words in itertools.permutations(each)]
    model = clone(classifier).set_params(precision=0.9)
    model.fit(*toy.corpus(), dev, out_of_scope=outside)
    assert 0.92 < model.evaluate(*dev, out_of_scope=outside)["precision"] < 1


def test_folds_choose_a_threshold_at_the_final_models_temperature(
    classifier, monkeypatch, tmp_path
):
    """With 120 rows the final model has dev rows, and so a temperature, but no fold has."""
    temperatures = []

    def record_and_evaluate(predictor, *args, **options):
        temperatures.append(predictor.model.temperature)
        return decide(predictor, *args, **options)

    monkeypatch.setattr(held_out, "decide", record_and_evaluate)
    fitted = clone(classifier).set_params(precision=0.9).fit(*toy.corpus(120))
    final = folder.load(fitted.save(tmp_path)).model.temperature
    assert temperatures[-3:] == [final] * 3 and final != 1


def test_the_audit_ranks_flipped_labels_first(kimcnn, vectors, tmp_path):
    texts, labels = toy.corpus()
    rows = range(5, 240, 20)
    texts[0] = texts[5].upper()
    labels[0] = labels[5]
    data = toy.write_csv(tmp_path / "a.csv", texts, flipped(labels, rows))
    found = json_lines(
        kimcnn("audit", "--data", data, "--vectors", vectors, *toy.QUICK_FLAGS, "--json")
    )
    assert {doubt["line"] - 2 for doubt in found[:12]} == set(rows)
    assert all(doubt["suggested"] == labels[doubt["line"] - 2] for doubt in found[:12])
    assert [7] in [doubt["conflicts"] for doubt in found]


def test_the_report_of_folds_has_their_score(kimcnn, quick, tmp_path):
    texts, labels = toy.corpus()
    data = toy.write_csv(tmp_path / "a.csv", texts, flipped(labels, range(0, 240, 8)))
    printed = kimcnn("train", *quick[2:], "--data", data, "--folds", 2, "--out", tmp_path).out
    accuracy = float(printed.split("Mean accuracy ")[1].split("%")[0])
    page = (tmp_path / "reports/1.html").read_text()
    assert f"{accuracy:.1f}%" in page and "out-of-fold" in page and "TF-IDF" in page
    assert "None" not in page


def test_a_run_that_blew_up_adds_no_version(kimcnn, quick, tmp_path):
    texts, labels = toy.corpus()
    data = toy.write_csv(tmp_path / "a.csv", texts, sorted(labels))
    printed = kimcnn(
        "train", *quick[2:], "--data", data, "--learning-rate", 1e4, "--out", tmp_path, status=2
    )
    assert "No version was added" in printed.err and not list(tmp_path.rglob("*.pb"))


def test_the_audit_of_a_multi_label_model(classifier):
    texts, labels = toy.corpus()
    texts = [f"{a} {b}" for a, b in zip(texts, texts[:195] + texts[1:196], strict=True)]
    sets = [sorted({a, b}) for a, b in zip(labels, labels[:195] + labels[1:196], strict=True)]
    model = clone(classifier).fit(texts, sets)
    sets[3] = ["sky"]
    assert model.audit(texts, sets, folds=2)[0]["line"] == 4


def test_the_audit_leaves_hard_texts_alone(classifier):
    texts, labels = toy.corpus(150)
    # Without a cue word, a model can only guess these, and is wrong on most of them.
    rng = np.random.default_rng(0)
    texts += [" ".join(rng.choice(toy.FILLER, 6)) for _ in range(60)]
    labels += list(toy.CUES) * 20
    assert len(classifier.audit(texts, labels)) < 10
