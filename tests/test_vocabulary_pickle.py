"""A pickled `Vocabulary` gives the same ids. The fixture was made with the release's code."""

import json
import lzma
import pickle
from pathlib import Path

import pytest

from kimcnn_tf import build_model

FORMAT_2 = Path(__file__).parent / "format_2"
EXPECTED = json.loads((FORMAT_2 / "expected_vocabulary.json").read_text())


@pytest.fixture
def released():
    return pickle.loads(lzma.decompress((FORMAT_2 / "vocabulary.pickle.xz").read_bytes()))


def test_a_released_pickle_opens_whole(released):
    assert list(released.words) == EXPECTED["words"]
    assert released.encode(EXPECTED["texts"]).tolist() == EXPECTED["ids"]
    model = build_model(released.embeddings, num_classes=2, maps=2, widths=[2], seed=0)
    classifier = released.classifier(model, ["a", "b"])
    assert classifier.encode(EXPECTED["texts"]).tolist() == EXPECTED["ids"]


def test_a_new_pickle_holds_the_character_table_and_no_encoder(released):
    pickled = pickle.dumps(released)
    assert pickled.count(b"kimcnn_tf.text.") == pickled.count(b"kimcnn_tf.text.characters") == 1
    assert pickle.loads(pickled).encode(EXPECTED["texts"]).tolist() == EXPECTED["ids"]
