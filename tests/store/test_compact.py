"""A default model is stored in int8 and without its table, and answers as it did."""

import pickle

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import toy

from kimcnn_tf import TextClassifier
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store import folder, tensors
from kimcnn_tf.store.versions import WEIGHTS

TEXTS = [*toy.corpus(30, seed=3)[0], "filler7 filler900 cat", ""]


@pytest.fixture(scope="module")
def large(vectors, tmp_path_factory):
    """A classifier whose 9,000 vectors are enough to be rounded, and its version."""
    base = tmp_path_factory.mktemp("large")
    words = [line.split()[0] for line in vectors.read_text().splitlines()[1:]]
    words += ["filler" + "".join("abcdefghij"[int(d)] for d in str(n)) for n in range(9000)]
    values = np.random.default_rng(0).normal(size=(len(words), 64)).round(3)
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(words, values, strict=True)]
    (base / "large.vec").write_text("\n".join(lines))
    classifier = TextClassifier(vectors=base / "large.vec", **toy.QUICK | {"maps": 32})
    return classifier.fit(*toy.corpus()), classifier.save(base)


def test_the_vectors_are_small_and_nothing_is_lost(large):
    classifier, version = large
    trained, loaded = classifier._version.model.weights, folder.load(version).model.weights
    for before, after in zip(trained.arrays, loaded.arrays, strict=True):
        np.testing.assert_array_equal(before, after)
    assert (version / WEIGHTS).stat().st_size < 0.6 * trained.channels[0].nbytes
    expected = classifier.predict_proba(TEXTS)
    np.testing.assert_array_equal(TextClassifier.load(version).predict_proba(TEXTS), expected)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(classifier)).predict_proba(TEXTS), expected
    )


def test_every_path_agrees_with_the_stock_graph(large, tmp_path):
    classifier, version = large
    expected = classifier.model_(classifier.encode(TEXTS)).numpy()
    np.testing.assert_allclose(classifier.predict_proba(TEXTS), expected, atol=1e-3)
    served = tf.saved_model.load(str(version)).signatures["serving_default"]
    np.testing.assert_allclose(
        served(text=tf.constant(TEXTS))["probabilities"], expected, atol=1e-5
    )
    classifier.export_onnx(tmp_path / "a.onnx")
    utf8 = np.array([text.encode() for text in TEXTS]).view(np.uint8).reshape(len(TEXTS), -1)
    [actual] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"utf8": utf8})
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_few_texts_need_only_their_own_rows(large):
    classifier, version = large
    loaded = folder.load(version)
    predictor = Predictor(loaded.model, loaded.table, only_for=TEXTS)
    assert predictor.table.products.any(axis=1).sum() < 100
    np.testing.assert_allclose(
        predictor.probabilities(TEXTS), classifier.predict_proba(TEXTS), atol=1e-4
    )


def test_a_continued_model_stays_small(large, tmp_path):
    child = TextClassifier(init_from=large[1], epochs=1)
    child.fit(*toy.corpus(60, seed=5), dev=toy.corpus(60, seed=6))
    assert (child.save(tmp_path) / WEIGHTS).stat().st_size < 1.1 * (
        large[1] / WEIGHTS
    ).stat().st_size


@pytest.mark.parametrize("size", [1e-6, 1e-4, 1e-2, 1, 50])
def test_rounding_again_changes_nothing(size):
    matrix = np.random.default_rng(0).normal(0, size, (5000, 20)).astype(np.float32)
    once = tensors.rounded(matrix, any_size=True)
    np.testing.assert_array_equal(tensors.rounded(once, any_size=True), once)
    assert np.abs(once - matrix).max() < 0.03 * size + 2e-4
