"""What format 4 saved keeps its ids and answers. The fixtures were made with d726833.

The texts pin how that format reads: "pyw" and "xoup" are corrected, "piiiizza" is not, U+200B ends
a word, Arabic yeh and kaf differ from the Persian ones, Chinese is split into characters, and a
Korean word with a particle is unknown. They also have emoji, and known and unknown shapes.
"""

import gzip
import json
import pickle
import shutil

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import toy

from kimcnn_tf import TextClassifier, Vocabulary
from kimcnn_tf.data.examples import is_trained_on

FORMAT_4 = toy.ROOT / "tests/format_4"
EXPECTED = json.loads((FORMAT_4 / "expected.json").read_text())
TEXTS = EXPECTED["texts"]


def unpickle(name):
    return pickle.loads(gzip.decompress((FORMAT_4 / f"{name}.pickle.gz").read_bytes()))


def assert_scores(actual, expected=EXPECTED):
    np.testing.assert_allclose(actual, expected["probabilities"], atol=1e-5)


@pytest.fixture(scope="module")
def saved_again(tmp_path_factory):
    return TextClassifier.load(FORMAT_4).save(tmp_path_factory.mktemp("again"))


def test_the_folder_and_the_pickle_open_whole(saved_again):
    opened = [TextClassifier.load(FORMAT_4), TextClassifier.load(saved_again)]
    for classifier in (*opened, unpickle("classifier")):
        model = classifier._version.model
        assert model.weights.linear and model.profile.num_texts == 91
        assert is_trained_on(model.trained_on, list(map(str.encode, EXPECTED["trained_on"]))).all()
        for old in (classifier, pickle.loads(pickle.dumps(classifier))):
            assert old.encode(TEXTS).tolist() == EXPECTED["ids"]
            assert [answer["label"] for answer in old.classify(TEXTS)] == EXPECTED["answers"]
            assert_scores(old.predict_proba(TEXTS))


def test_the_saved_model(saved_again):
    for version in (FORMAT_4 / "1", saved_again):
        served = tf.saved_model.load(str(version)).signatures["serving_default"]
        assert_scores(served(text=tf.constant(TEXTS))["probabilities"])


def test_an_onnx_file(saved_again, tmp_path):
    utf8 = np.array([text.encode() for text in TEXTS]).view(np.uint8).reshape(len(TEXTS), -1)
    for version in (FORMAT_4, saved_again):
        TextClassifier.load(version).export_onnx(tmp_path / "model.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        assert_scores(session.run(None, {"utf8": utf8})[0])


def test_a_keras_file():
    ids = np.array(EXPECTED["ids"])
    model = keras.models.load_model(FORMAT_4 / "model.keras")
    assert_scores(model.predict(ids, verbose=0))
    assert_scores(model(ids))


def test_a_saved_and_a_pickled_vocabulary(tmp_path):
    ids = EXPECTED["vocabulary"]["ids"]
    shutil.unpack_archive(FORMAT_4 / "vocabulary.zip", tmp_path / "old")
    loaded, unpickled = Vocabulary.load(tmp_path / "old"), unpickle("vocabulary")
    np.testing.assert_array_equal(loaded.embeddings, unpickled.embeddings)
    for old in (loaded, unpickled):
        copies = [Vocabulary.load(old.save(tmp_path / "new")), pickle.loads(pickle.dumps(old))]
        assert [each.encode(TEXTS).tolist() for each in (old, *copies)] == [ids] * 3
        assert old.layer()(TEXTS).numpy().tolist() == ids


def test_a_keras_file_that_holds_the_vocabularys_layer(tmp_path):
    old = keras.models.load_model(FORMAT_4 / "text_model.keras")
    old.save(tmp_path / "again.keras")
    for model in (old, keras.models.load_model(tmp_path / "again.keras")):
        assert model.layers[1](TEXTS).numpy().tolist() == EXPECTED["vocabulary"]["ids"]
        assert_scores(model(tf.constant(TEXTS)), EXPECTED["vocabulary"])
