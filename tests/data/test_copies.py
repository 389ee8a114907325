"""Which texts are copies, and that they stay together."""

import hashlib

import numpy as np
import pytest
import toy

from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.classes import LabelMap
from kimcnn_tf.data.examples import distinct_texts, effective_count, is_trained_on, text_key
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.store.folder import load
from kimcnn_tf.store.model import widen_fingerprints


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Where is my parcel?", "  where IS my\nparcel !!"),
        ("It's a café", "its a CAFE\u0301"),
        ("[#48213] where is my parcel", "[#907] Where is my parcel"),
        ("call me back today on 06 12 34 56", "call me back today on 07-99-88-77"),
        ("my booking is missing, X7K2P9", "my booking is missing, B4ZZ1Q"),
        (
            "the upload failed 123e4567-e89b-12d3-a456-426614174000",
            "the upload failed f47ac10b-58cc-4372-a567-0e02b2c3d479",
        ),
        ("味道很好，送得快 12345", "味道很好送得快。67890"),
    ],
)
def test_copies(first, second):
    assert text_key(first.encode()) == text_key(second.encode())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("it is 2536600822", "it is 7607530847"),
        ("A948461", "A879384"),
        ("I would give this 1 star", "I would give this 5 star"),
        ("😀", "😡"),
        (":)", ":("),
        ("thanks for the update :)", "thanks for the update :("),
        ("my printer shows error E404", "my printer shows error E500"),
        ("great service :)thanks", "great service :(thanks"),
        ("how to sort a list in c++", "how to sort a list in c#"),
        ("the login page gives error 404", "the login page gives error 500."),
        ("the app crashes since version 1.12", "the app crashes since version 11.2"),
        ("काम", "कम"),
    ],
)
def test_different_texts(first, second):
    assert text_key(first.encode()) != text_key(second.encode())


def test_a_key_keeps_no_whole_phone_number():
    assert text_key(b"call 555-123-4567") == b"call234567"


@pytest.mark.parametrize("seed", range(5))
def test_copies_stay_on_one_side_of_every_split(seed):
    rng = np.random.default_rng(seed)
    originals = ["".join(rng.choice(list("abcdef"), 14)) for _ in range(500)]
    rows = np.append(rng.integers(500, size=1500), [0] * 500)
    texts = [f"{originals[row]} #{rng.integers(1000, 9999)}" for row in rows]
    labels = [f"rare {i}" if i < 20 else str(rng.integers(3)) for i in range(len(rows))]
    whole = Splits("rows", as_examples(texts, labels))
    splits = whole.with_test(seed).with_dev([], seed)
    for parts in [(splits.train, splits.dev, splits.test)] + [
        (fold.train, fold.test) for fold in whole.folds(3, seed)
    ]:
        seen = [{text[:14] for text in part.strings} for part in parts]
        assert all(seen)
        assert sum(map(len, seen)) == len(set.union(*seen))
        assert sum(map(len, parts)) == len(rows)
    assert set(splits.train.labels) == set(labels)
    assert any(text.startswith(originals[0]) for text in splits.train.strings)


def test_a_held_out_row_stays_if_its_copy_has_another_label():
    def transfers(accounts):
        return as_examples([f"monthly transfer to DE{n}" for n in accounts], [*accounts.values()])

    train = transfers({1111111: "rent"})
    test = transfers({2222222: "power", 3333333: "phone", 4444444: "rent"})
    assert Splits("rows", train, test=test).without_leaks().test.labels == ["power", "phone"]
    assert len(test.distinct()) == 3

    parents = Splits("rows", train).fingerprints(with_dev=False)
    continued = Splits("rows", as_examples(["new"], ["rent"]), test=test)
    assert continued.without_leaks(parents).test.labels == ["power", "phone"]
    renamed = LabelMap.of([("rent", "home"), ("gas", "power")])
    assert continued.mapped(renamed).without_leaks(parents, renamed).test.labels == [
        "power",
        "phone",
    ]


def test_the_keys_of_format_4_still_find_their_texts():
    texts = [b"the page gives error 404 :(", "\u06a9\u06cc\u0641 \u06f1".encode()]
    keys = [b"thepagegiveserror", "\u06a9\u06cc\u0641\u06f1".encode()]
    digests = [hashlib.blake2b(key, digest_size=8).digest()[:4] for key in keys]
    stored = widen_fingerprints(np.sort(np.frombuffer(b"".join(digests), "<i4")))
    assert is_trained_on(stored, [*texts, b"another"]).tolist() == [True, True, False]


def test_a_named_data_set_keeps_its_splits():
    rows = as_examples(["the same"] * 400, ["a", "b"] * 200)
    splits = Splits("named", rows, is_benchmark=True).with_test(0).without_leaks()
    assert len(splits.test) == 40


def test_the_effective_count():
    assert effective_count(np.arange(50).repeat(3)) == 50
    assert effective_count(np.append(np.arange(10), [10] * 90)) < 2


def test_an_old_model_still_knows_its_texts():
    stored = load(toy.ROOT / "tests/format_3").model.trained_on
    assert is_trained_on(stored, [b"CAT  5551234567", b"a new text"]).tolist() == [True, False]


def test_copies_that_disagree_support_no_precision(classifier):
    texts, labels = toy.corpus()
    wrong = labels[1:] + labels[:1]
    assert classifier.evaluate(texts * 2, labels + wrong, precision=0.9)["threshold"] is None
    kept = as_examples(texts * 2, ["first"] * 390 + ["second"] * 390).distinct().labels
    assert 0.4 < kept.count("first") / len(kept) < 0.6


@pytest.mark.parametrize(("num_new", "num_kept"), [(9, 0), (10, 10)])
def test_a_few_dev_rows_that_copies_leave_are_not_a_dev_set(num_new, num_kept):
    texts, labels = toy.corpus()
    dev = as_examples(texts[:50] + [f"new {i}" for i in range(num_new)], labels[: 50 + num_new])
    splits = Splits("rows", as_examples(texts, labels), dev).without_leaks()
    assert len(splits.dev or ()) == num_kept
    assert len(splits.with_dev(list(toy.CUES), 0).dev) >= 10


def test_a_refusal_names_the_copies_that_cause_it():
    same = as_examples(["hello"] * 100, ["a", "b"] * 50)
    with pytest.raises(KimCNNError, match="1 different texts in 100 rows"):
        Splits("rows", same).fold_rows(3, 0)
    with pytest.raises(KimCNNError, match="dev rows have"):
        Splits("rows", as_examples(*toy.corpus()), dev=same, test=same).without_leaks()


def test_distinct_texts():
    assert distinct_texts(["Hello!", b"hello", "bye"]) == [b"hello", "bye"]
