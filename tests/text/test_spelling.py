import dataclasses

import numpy as np
import tensorflow as tf
import toy
from sklearn.base import clone

from kimcnn_tf.export.saved_model import save
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.model import Version

SLIPS = ["pziza", "piza", "pizzza", "pizka"]


def test_one_slip_reads_as_the_word(classifier):
    right = classifier.predict_proba(["the pizza"] * len(SLIPS))
    np.testing.assert_array_equal(classifier.predict_proba([f"the {s}" for s in SLIPS]), right)
    plain = clone(classifier).set_params(spelling="off").fit(*toy.corpus())
    assert not plain.explain(["the piza"])[0]["corrected"]


def test_explain_marks_corrected_and_unknown_words(kimcnn, classifier, saved):
    (result,) = classifier.explain(["some soup piza zebra"])
    assert (result["corrected"], result["unknown"]) == ({"piza": "pizza"}, ["zebra"])
    assert "pizza" in kimcnn("explain", saved, "the piza").out


def test_the_export_corrects_as_the_runtime_does(tmp_path):
    plain = toy.random_model()
    model = dataclasses.replace(plain, num_spelling_words=len(plain.vocabulary))
    rng, texts = np.random.default_rng(0), []
    for word in rng.choice(model.vocabulary[2:], 400):
        i, j = sorted(rng.integers(0, len(word) + 1, 2))
        texts.append(f"the {word[:i]}{rng.choice(['', 'e', 'é', 'so', '1'])}{word[j:]} cat")
    served = tf.saved_model.load(str(save(Version(model), tmp_path))).signatures["serving_default"]
    ours = Predictor(model).probabilities(texts)
    np.testing.assert_allclose(served(text=tf.constant(texts))["probabilities"], ours, atol=1e-3)
    assert np.mean(np.abs(ours - Predictor(plain).probabilities(texts)).max(axis=1) > 1e-3) > 0.1
    known = [" ".join(model.vocabulary[2:])]
    assert (Predictor(model).probabilities(known) == Predictor(plain).probabilities(known)).all()
