"""A run does not state noise as a result."""

from dataclasses import replace

import numpy as np
import pytest
import toy

from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.scoring.metrics import Decisions, LabelPairs
from kimcnn_tf.scoring.scores import beats_chance
from kimcnn_tf.training.train import train

pytestmark = pytest.mark.usefixtures("without_saved_model")


def decisions(y_true, top_class):
    return Decisions.of([0, 1], y_true, top_class, np.eye(2)[top_class], np.arange(len(y_true)))


def test_finding_part_of_a_rare_class_beats_chance_and_ignoring_it_does_not():
    y_true = np.repeat([1, 0], [10, 190])
    assert beats_chance(decisions(y_true, np.zeros(200, int))) is False
    finds_three = np.isin(np.arange(200), [0, 1, 2, 50, 51, 52]).astype(int)  # no more accurate
    assert beats_chance(decisions(y_true, finds_three))
    assert beats_chance(decisions(np.eye(2, dtype=int)[y_true], finds_three))


@pytest.mark.parametrize(("num_rows", "num_test_rows"), [(10, 0), (290, 0), (300, 30)])
def test_fewer_than_30_test_rows_are_not_held_out(num_rows, num_test_rows):
    splits = Splits("x", as_examples(*toy.corpus(num_rows))).with_test(0)
    assert len(splits.test or ()) == num_test_rows
    assert len(splits.train) == num_rows - num_test_rows


def test_nine_rows_all_train_and_claim_no_accuracy(kimcnn, quick, tmp_path):
    data = toy.write_csv(tmp_path / "a.csv", *toy.corpus(9))
    printed = kimcnn("train", *quick[2:], "--data", data, "--out", tmp_path)
    assert "(9 train)" in printed.err
    assert "accuracy is not known" in printed.out and "%" not in printed.out


def test_a_run_that_learnt_nothing_says_so(kimcnn, quick, tmp_path):
    texts, labels = toy.corpus(400)
    data = toy.write_csv(tmp_path / "a.csv", texts, sorted(labels))
    printed = kimcnn("train", *quick[2:], "--data", data, "--epochs", 1, "--out", tmp_path)
    assert "95% interval" in printed.out and "learnt nothing" in printed.out
    assert "learnt nothing" in (tmp_path / "reports/1.html").read_text()


@pytest.mark.parametrize("y_true", [[0], [0, 1, 1], [1] * 100])
def test_a_model_without_a_mistake_is_not_said_to_have_learnt_nothing(y_true):
    assert beats_chance(decisions(np.array(y_true), np.array(y_true))) is None


def test_rows_of_one_class_cannot_tell():
    assert beats_chance(decisions(np.ones(50, int), (np.arange(50) > 0).astype(int))) is None


def test_a_multi_label_model_of_one_class_is_judged_by_the_labels_that_it_gives():
    y_true = (np.arange(100) < 30)[:, None]
    one_class = decisions(y_true, np.zeros(100, int))
    assert beats_chance(replace(one_class, given=LabelPairs.of(np.roll(y_true, 2))))
    assert beats_chance(replace(one_class, given=LabelPairs.of(np.roll(y_true, 50)))) is False


def test_a_fold_that_diverges_is_not_taken_for_an_unsupported_precision(
    kimcnn, quick, monkeypatch, tmp_path
):
    def train_too_fast(run, **options):
        return train(replace(run, settings=replace(run.settings, learning_rate=1e4)), **options)

    monkeypatch.setattr("kimcnn_tf.training.held_out.train", train_too_fast)
    flags = ["--epochs", 1, "--linear", "off", "--precision", 0.8, "--out", tmp_path]
    printed = kimcnn("train", *quick, *flags, status=2)
    assert "diverged" in printed.err and not (tmp_path / "unpublished").exists()
