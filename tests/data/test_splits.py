from collections import Counter

import pytest

from kimcnn_tf.data import examples
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.labels import encode_labels, find_classes
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError


def rows(labels):
    return Examples.collect((str(i), label) for i, label in enumerate(labels))


def hold_out(data, seed):
    splits = Splits("x", data).with_dev([], seed)
    return splits.train, splits.dev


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
