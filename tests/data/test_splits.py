from collections import Counter

import numpy as np
import pytest

from kimcnn_tf.config import UNKNOWN, Settings
from kimcnn_tf.data import examples
from kimcnn_tf.data.examples import Examples, Splits, hold_out
from kimcnn_tf.data.labels import encode_labels, find_classes
from kimcnn_tf.data.spool import Spool
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.training.batches import Encoded, Plan
from kimcnn_tf.training.schedule import Schedule


def rows(labels):
    return Examples.collect((str(i), label) for i, label in enumerate(labels))


def encoded(targets):
    ids = Spool.write(np.full(1 + i % 3, i + 2, "int32").tobytes() for i in range(len(targets)))
    return Encoded(ids, np.array(targets), 2, False, np.ones(len(targets)))


def test_a_held_out_split_is_stratified_and_seeded():
    data = rows(["a"] * 150 + ["b"] * 49 + ["lonely"])
    train, test = hold_out(data, seed=1)
    assert Counter(test.labels) == {"a": 15, "b": 5}
    assert sorted([*train.texts, *test.texts]) == sorted(data.texts)
    assert list(hold_out(data, seed=1)[1].texts) == list(test.texts)
    assert list(hold_out(data, seed=2)[1].texts) != list(test.texts)


def test_folds_test_each_row_once():
    data = rows(["a"] * 30 + ["b"] * 10)
    folds = list(Splits("x", data).folds(5, seed=0))
    assert sorted(text for fold in folds for text in fold.test.texts) == sorted(data.texts)
    assert all(Counter(fold.test.labels) == {"a": 6, "b": 2} for fold in folds)
    assert not any(set(fold.train.texts) & set(fold.test.texts) for fold in folds)


def test_spaces_and_case_do_not_split_a_class():
    labels = ["Very Good", "very  good ", "Very Good", "01", "1"]
    assert find_classes(labels) == ["01", "1", "Very Good"]
    assert encode_labels(labels, find_classes(labels), False).tolist() == [2, 2, 2, 0, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "A "], "at least 2 classes"),
        (list(range(50)), "50 distinct labels in 50 rows"),
        (list(range(10_001)) * 2, "limit is 10,000 classes"),
    ],
)
def test_labels_that_cannot_be_learnt(labels, message):
    with pytest.raises(KimCNNError, match=message):
        find_classes(labels)


def test_too_many_rows(monkeypatch):
    monkeypatch.setattr(examples, "MAX_ROWS", 3)
    with pytest.raises(KimCNNError, match="limit is 3 rows"):
        rows("abab")


def test_each_epoch_shuffles_the_whole_of_a_sorted_file():
    data = encoded([0] * 500 + [1] * 500)
    first, again, second = (list(Plan(data, Settings()).batches(epoch)) for epoch in (0, 0, 1))
    assert sorted(np.concatenate([ids[:, 0] for ids, _, _ in first])) == list(range(2, 1002))
    assert all(10 < np.sum(targets[:, 0]) < 40 for _, targets, _ in first)
    assert np.array_equal(first[0][0], again[0][0])
    assert not np.array_equal(first[0][0], second[0][0])


def test_balanced_weights_and_word_dropout():
    settings = Settings(class_weight="balanced", word_dropout=0.3, batch_size=1000)
    data = encoded([0] * 900 + [1] * 100)
    ((ids, targets, weights),) = Plan(data, settings).batches(0).as_numpy_iterator()
    np.testing.assert_allclose(weights @ targets, [500, 500], rtol=1e-4)
    assert np.count_nonzero(ids) == data.lengths.sum()
    assert np.mean(ids[ids > 0] == UNKNOWN) == pytest.approx(0.3, abs=0.04)


def test_small_data_gets_more_epochs_and_patience():
    small, large = (Schedule.plan(steps, Settings(epochs="auto")) for steps in (6, 2000))
    assert small.epochs > 5 * large.epochs
    assert small.patience > 5 * large.patience
