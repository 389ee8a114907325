"""The bag-of-words branch's loop."""

import numpy as np
import pytest

from kimcnn_tf.runtime.scorer import add_word_scores, word_counts
from kimcnn_tf.store.model import LinearBranch
from kimcnn_tf.text.vocabulary import Ids


@pytest.mark.parametrize("num_classes", [1, 3, 4, 7, 16, 23, 150])
def test_it_follows_the_formula_for_any_number_of_classes(num_classes):
    rng = np.random.default_rng(0)
    num_words = 10 + num_classes
    branch = LinearBranch(
        idf=rng.random(num_words, np.float32),
        word_scores=rng.standard_normal((num_words, num_classes), np.float32),
    )
    texts = [rng.integers(0, num_words, length, np.int32) for length in (5, 0, 1000, 1)]
    ids = Ids(values=np.concatenate(texts), bounds=np.cumsum([0, *map(len, texts)]))

    counts = np.array([np.bincount(words, minlength=num_words) for words in texts])
    tf_idf = (counts > 0) * (1 + np.log(counts.clip(min=1))) * branch.idf
    unit = tf_idf / np.linalg.norm(tf_idf, axis=1, keepdims=True).clip(min=1e-12)
    logits = np.ones((len(texts), num_classes), np.float32)
    add_word_scores(branch, ids, word_counts(num_words), logits)
    np.testing.assert_allclose(logits, 1 + unit @ branch.word_scores, atol=1e-5)
