"""What earlier releases saved still opens. The fixtures were made with their code."""

import json
import pickle
import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import toy

from kimcnn_tf import TextClassifier
from kimcnn_tf.store.folder import load, write_weights
from kimcnn_tf.store.tensors import read_tensors, write_tensors
from kimcnn_tf.store.versions import WEIGHTS

FORMAT_1 = Path(__file__).parents[1] / "format_1"
FORMAT_2 = Path(__file__).parents[1] / "format_2"
FORMAT_3 = Path(__file__).parents[1] / "format_3"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())
EXPECTED_2 = json.loads((FORMAT_2 / "expected_objects.json").read_text())


def test_a_folder_of_format_1_opens_whole_and_is_upgraded(kimcnn, tmp_path):
    texts, scores = EXPECTED["texts"], EXPECTED["probabilities"]
    old = shutil.copytree(FORMAT_1 / "1", tmp_path / "copy[1]/1")
    kimcnn("export", old)
    new = old.with_name("2")
    before, after = (json.loads((each / "metadata.json").read_text()) for each in (old, new))
    assert (after["format_version"], after["record"]) == (5, before["record"])
    assert list(tmp_path.rglob("*.html")) == [old / "report.html"]

    for loaded in map(TextClassifier.load, (old, new)):
        assert loaded.predict(texts).tolist() == EXPECTED["labels"]
        np.testing.assert_allclose(loaded.predict_proba(texts), scores, atol=1e-5)
        np.testing.assert_allclose(loaded.model_(loaded.encode(texts)), scores, atol=1e-5)
    for version in (FORMAT_1 / "1", new):
        served = tf.saved_model.load(str(version))
        answer = served.signatures["serving_default"](text=tf.constant(texts))
        np.testing.assert_allclose(answer["probabilities"], scores, atol=1e-5)
    assert TextClassifier(init_from=old).fit(*toy.corpus()).score(*toy.corpus(seed=5)) > 0.95


def test_a_folder_of_format_2_opens_whole():
    folder = FORMAT_2
    texts, labels, scores = json.loads((folder / "expected.json").read_text()).values()
    loaded = TextClassifier.load(folder)
    assert [answer["label"] for answer in loaded.classify(texts)] == labels
    np.testing.assert_allclose(loaded.predict_proba(texts), scores, atol=1e-5)
    served = tf.saved_model.load(str(folder / "1")).signatures["serving_default"]
    np.testing.assert_allclose(served(text=tf.constant(texts))["probabilities"], scores, atol=1e-5)


def test_the_weights_are_written_as_format_2_was_released(tmp_path):
    released = (FORMAT_2 / "1" / WEIGHTS).read_bytes()
    arrays = read_tensors(memoryview(released))
    write_tensors(tmp_path / "whole", arrays)
    assert (tmp_path / "whole").read_bytes() == released

    del arrays["trained_on"]
    version = load(FORMAT_2)
    arrays["table/products"], arrays["table/scales"] = version.table.without_rows()
    write_tensors(tmp_path / "without fingerprints", arrays)
    write_weights(version.model, version.table, tmp_path, quantize=False)
    written, released = (
        read_tensors(memoryview((tmp_path / name).read_bytes()))
        for name in (WEIGHTS, "without fingerprints")
    )
    np.testing.assert_equal(written, released)


def test_a_pickled_classifier(tmp_path):
    expected = EXPECTED["pickle"]
    old = pickle.loads((FORMAT_1 / "classifier.pickle").read_bytes())
    assert old.get_params()["maps"] == 4
    for loaded in (old, TextClassifier.load(old.save(tmp_path))):
        assert loaded.predict(expected["texts"]).tolist() == expected["labels"]
        scores = loaded.predict_proba(expected["texts"])
        np.testing.assert_allclose(scores, expected["probabilities"], atol=1e-5)


def test_a_keras_file():
    model, ids = keras.models.load_model(FORMAT_1 / "model.keras"), EXPECTED["keras"]["ids"]
    scores = model.predict(np.array(ids), verbose=0)
    np.testing.assert_allclose(scores, EXPECTED["keras"]["probabilities"], atol=1e-6)
    model.fit(np.array(ids), np.arange(3), verbose=0)
    assert model.optimizer.iterations == 4


def test_a_pickled_classifier_of_format_2(tmp_path):
    expected = EXPECTED_2["pickle"]
    texts = expected["texts"]
    old = pickle.loads((FORMAT_2 / "classifier.pickle").read_bytes())
    assert old.get_params()["maps"] == 8
    for loaded in (old, pickle.loads(pickle.dumps(old)), TextClassifier.load(old.save(tmp_path))):
        assert loaded.predict(texts).tolist() == expected["labels"]
        # One of the texts is below the stored threshold, and one is misspelt.
        assert [answer["label"] for answer in loaded.classify(texts)] == expected["answers"]
        scores = loaded.predict_proba(texts)
        np.testing.assert_allclose(scores, expected["probabilities"], atol=1e-5)


def test_a_keras_file_of_format_2():
    expected = EXPECTED_2["keras"]
    ids = np.array(expected["ids"])
    model = keras.models.load_model(FORMAT_2 / "model.keras")
    np.testing.assert_allclose(model.predict(ids, verbose=0), expected["probabilities"], atol=1e-6)
    model.fit(ids, np.arange(3), verbose=0)
    assert model.optimizer.iterations == 4


def test_what_format_3_saved_keeps_its_tokens_and_answers(tmp_path):
    # Among the texts are a known and an unknown phone number, and two that are over the limit.
    expected = json.loads((FORMAT_3 / "expected.json").read_text())
    texts, scores = expected["texts"], expected["probabilities"]
    loaded = TextClassifier.load(FORMAT_3)
    assert load(FORMAT_3).model.weights.linear
    unpickled = pickle.loads((FORMAT_3 / "classifier.pickle").read_bytes())
    saved_again = loaded.save(tmp_path)
    for old in (loaded, unpickled, TextClassifier.load(saved_again)):
        assert old.encode(texts).tolist() == expected["ids"]
        assert [answer["label"] for answer in old.classify(texts)] == expected["answers"]
        np.testing.assert_allclose(old.predict_proba(texts), scores, atol=1e-5)
    for version in (FORMAT_3 / "1", saved_again):
        served = tf.saved_model.load(str(version)).signatures["serving_default"]
        answer = served(text=tf.constant(texts))
        np.testing.assert_allclose(answer["probabilities"], scores, atol=1e-5)


def test_a_keras_file_of_format_3():
    expected = json.loads((FORMAT_3 / "expected.json").read_text())
    ids = np.array(expected["ids"])
    model = keras.models.load_model(FORMAT_3 / "model.keras")
    np.testing.assert_allclose(model.predict(ids, verbose=0), expected["probabilities"], atol=1e-5)
    np.testing.assert_allclose(model(ids), expected["probabilities"], atol=1e-5)
