"""A run does not state noise as a result."""

import numpy as np
import pytest
import toy

from kimcnn_tf.analysis.metrics import Decisions
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.evaluation.sanity import beats_chance


def decisions(y_true, top_class):
    ones = np.ones(len(top_class))
    return Decisions(
        classes=[0, 1],
        unseen=[],
        y_true=y_true,
        y_pred=top_class,
        top_class=top_class,
        top_score=ones,
        label_scores=ones,
        true_probability=ones,
        keys=np.arange(len(ones)),
    )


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
