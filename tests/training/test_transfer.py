"""Continuing a model, and training one from a script."""

import keras
import numpy as np
import pytest
import toy
from sklearn.base import clone

from kimcnn_tf import KimCNNError, TextClassifier, Vocabulary, build_model
from kimcnn_tf.config import resolve
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.pretrained.vector_files import Pretrained
from kimcnn_tf.store import folder
from kimcnn_tf.training.warm_start import Start, seen_by

pytestmark = pytest.mark.usefixtures("without_saved_model")


def test_held_out_rows_are_new_to_the_parent(saved):
    (old, old_labels), (new, new_labels) = toy.corpus(), toy.corpus(120, seed=9)
    rows = as_examples(old + new, old_labels + new_labels)
    splits = Splits("x", rows, seen_by_parent=seen_by(folder.load(saved).model))
    held = [splits.with_dev(list(toy.CUES), 0).dev, *(fold.test for fold in splits.folds(2, 0))]
    assert all(len(part) >= 10 and not set(part.strings) & set(old) for part in held)


def test_one_new_word_adds_one_row(saved, tmp_path):
    texts, labels = toy.corpus()
    saved = TextClassifier.load(saved).save(tmp_path / "parent", threshold=0.7)
    texts += ["a zebra", "the zebra", "some zebra"]
    child = TextClassifier(init_from=saved, min_count=3, epochs=1).fit(texts, labels + ["pets"] * 3)
    before, after = (folder.load(path).model for path in (saved, child.save(tmp_path)))
    sizes = [[len(channel) for channel in m.weights.channels] for m in (before, after)]
    assert sizes[1] == [size + 1 for size in sizes[0]] and sizes[0][1] < sizes[0][0]
    assert after.temperature == before.temperature  # no new rows to calibrate on
    assert after.abstain_threshold == 0.7


def test_folds_start_from_the_parent(kimcnn, saved, tmp_path):
    data = toy.write_csv(tmp_path / "a.csv", *toy.corpus(60, seed=9))
    flags = "--folds 2 --learning-rate 1e-9 --epochs 1".split()
    printed = kimcnn("train", "--data", data, "--init-from", saved, *flags, "--out", tmp_path)
    assert "Mean accuracy 100.00%" in printed.out


def test_vectors_with_other_axes_are_turned_to_the_parents():
    parent = toy.random_model()
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(6, 6)))[0]
    old, words = parent.weights.channels[0], [*parent.vocabulary[:-1], "novel"]
    turned = Pretrained(
        source="corpus", vectors=dict(zip(words, old @ turn, strict=True)), frequent=[]
    )
    aligned = Start(parent).embeddings(words, turned, resolve("kim2014"))
    np.testing.assert_allclose(aligned[2:], old[2:], atol=1e-5)


def test_a_parent_without_fingerprints_or_enough_new_rows():
    texts = as_examples(["the cat", "the zebra"], ["a", "b"]).texts
    parent = toy.random_model(mode="static", multi_label=True, min_count=1)
    assert seen_by(parent)(texts).tolist() == [True, False]
    assert seen_by(toy.random_model(mode="static", min_count=2))(texts).all()
    assert Start(parent).calibration(parent.settings, [3, "new", "a"]).thresholds == (0.8, 0.5, 0.2)


def test_another_recipe_is_refused(saved):
    with pytest.raises(KimCNNError, match="keeps its recipe"):
        TextClassifier(init_from=saved, recipe="kim2014").fit(*toy.corpus())


def test_a_script_goes_from_texts_to_a_version(vectors, tmp_path):
    texts, labels = toy.corpus()
    vocabulary, (classes, targets) = (
        Vocabulary(texts, vectors),
        np.unique(labels, return_inverse=True),
    )
    model = build_model(vocabulary.embeddings, 3, maps=8, widths=(1,), seed=0)
    model.fit(vocabulary.encode(texts), targets, epochs=6, batch_size=8, verbose=0)
    loaded = TextClassifier.load(vocabulary.classifier(model, classes).save(tmp_path))
    probe = ["a kitten", "some PASTA", "the piza"]
    assert loaded.predict(probe).tolist() == ["pets", "Food", "Food"]
    np.testing.assert_allclose(
        loaded.predict_proba(probe), model(vocabulary.encode(probe)), atol=1e-3
    )
    with pytest.raises(KimCNNError, match="3 outputs"):
        vocabulary.classifier(model, ["a", "b"])


def test_sample_weights_settle_contradictions(classifier):
    texts, labels = toy.corpus()
    rotated = labels[1:] + labels[:1]
    dev = toy.corpus(60, seed=1)[0], rotated[:60]
    weighted = clone(classifier).fit(
        texts * 2, labels + rotated, dev, sample_weight=[0.001] * 390 + [1] * 390
    )
    assert weighted.score(texts, rotated) > 0.95
    weighted.fit(texts * 2, labels + rotated, sample_weight=[1] * 390 + [0] * 390)
    plain = clone(classifier).fit(texts, labels)
    np.testing.assert_array_equal(weighted.predict_proba(texts), plain.predict_proba(texts))


def test_callbacks_see_each_epoch_and_can_stop(classifier):
    seen = []

    class StopAtTwo(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            seen.append(sorted(logs))
            self.model.stop_training = epoch == 1

    steps = []
    each_step = keras.callbacks.LambdaCallback(on_train_batch_end=lambda i, logs: steps.append(i))
    callbacks = [keras.callbacks.EarlyStopping("val_accuracy", patience=9), StopAtTwo(), each_step]
    clone(classifier).fit(*toy.corpus(), callbacks=callbacks)
    assert steps == [*range(22)] * 2
    assert seen == [["accuracy", "loss", "val_accuracy", "val_loss"]] * 2
