"""A word's nearest neighbours."""

import pytest

from kimcnn_tf import KimCNNError


def test_neighbors(classifier):
    found = classifier.neighbors("Cat", top_k=3)
    assert {word for word, _ in found["frozen"]} == {"dog", "pony", "kitten"}
    assert found["frozen"] != found["trained"]
    with pytest.raises(KimCNNError, match="'zebra' is not"):
        classifier.neighbors("zebra")
