"""Sampling the unlabelled texts."""

import tracemalloc

import numpy as np
import pytest

from kimcnn_tf import KimCNNError
from kimcnn_tf.teachers.distiller import sample


def test_a_long_backlog_is_sampled_in_bounded_memory():
    # The number is spelt in letters, since texts that differ only by an id are copies.
    digits, letters = "0123456789", "abcdefghij"
    spell, read = str.maketrans(digits, letters), str.maketrans(letters, digits)
    tracemalloc.start()
    chosen = sample((f"text {i} ".translate(spell) + "x" * 200 for i in range(50_000)), 100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(set(chosen)) == 100 and peak < 1_000_000
    assert 15_000 < np.mean([int(text.split()[1].translate(read)) for text in chosen]) < 35_000


def test_the_sample_ignores_order_and_repeats_and_grows_with_the_budget():
    texts = [f"text {i}" for i in range(200)]
    assert sample(texts, 20) == sample(texts[::-1] * 2, 20)
    assert set(sample(texts, 20)) < set(sample(texts, 40))


def test_a_blank_backlog_is_refused():
    with pytest.raises(KimCNNError, match="needs unlabelled texts"):
        sample(["", b" \n"], 20)
