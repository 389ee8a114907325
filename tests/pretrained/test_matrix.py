"""The initial embedding matrix."""

import numpy as np
import pytest

from kimcnn_tf.config import Settings
from kimcnn_tf.pretrained.sources import embedding_matrix
from kimcnn_tf.pretrained.vector_files import Pretrained


@pytest.mark.parametrize(("rule", "std"), [("matched", 2), ("uniform", 0.144), ("zeros", 0)])
def test_words_without_a_vector(rule, std):
    known = Pretrained("x", {"a": np.tile([2.0, -2.0], 2000)}, [])
    matrix = embedding_matrix(
        ["pad", "unknown", "a", "b"], known, 300, Settings(missing_vectors=rule)
    )
    assert matrix.std(axis=1) == pytest.approx([0, 0, 2, std], rel=0.05)
