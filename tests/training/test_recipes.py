"""Each part of a recipe does its work, and the published ones follow their sources."""

import dataclasses

import keras
import numpy as np
import pytest
import toy

from kimcnn_tf import build_model
from kimcnn_tf.config import continue_settings, resolve
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.train import train


@pytest.fixture
def fit(vectors):
    def fit(rows=None, dev=None, callbacks=(), **changes):
        splits = Splits("toy", as_examples(*rows or toy.corpus()), dev and as_examples(*dev))
        settings = dataclasses.replace(resolve(**toy.QUICK), **changes)
        return train(
            Task.of(splits=splits, settings=settings, vectors=str(vectors)), callbacks=callbacks
        )

    return fit


def test_the_kept_weights_are_a_moving_average(fit):
    seen = []

    class Watch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            seen.append(self.model.convolutions[0].kernel.numpy())

    # With one step in an epoch, the callback sees all that is averaged.
    result = fit(callbacks=[Watch()], batch_size=500, refit=False)
    kept = result.record.training.best_epoch
    expected = np.average(seen[:kept], axis=0, weights=np.exp(np.arange(kept)))
    np.testing.assert_allclose(result.model.weights.filters[0].kernel, expected, atol=1e-6)
    assert np.abs(expected - seen[kept - 1]).max() > 1e-3


def test_smoothing_puts_a_floor_under_the_loss(fit):
    floor = -(28 / 30 * np.log(28 / 30) + 2 / 30 * np.log(1 / 30))
    quiet = {"dropout": 0.0, "word_dropout": 0.0}
    smooth, plain = fit(**quiet), fit(**quiet, label_smoothing=0.0)
    assert plain.record.training.history[-1].loss < floor < smooth.record.training.history[-1].loss


def test_the_refit_learns_the_dev_rows(fit):
    texts, labels = toy.corpus()
    # A word of its own keeps each row from being a copy, so that the texts decide no split.
    tags = ["q" + "".join(chr(ord("a") + int(digit)) for digit in str(i)) for i in range(390)]
    dev = set(Splits("x", as_examples(tags, labels)).with_dev([], 0).dev.strings)
    texts = [
        f"{'zebra' if tag in dev and label == 'sky' else text} {tag}"
        for text, label, tag in zip(texts, labels, tags, strict=True)
    ]
    result = fit((texts, labels), min_count=3)
    before, after = (
        Predictor(m).probabilities(["zebra"])[0, 2] for m in (result.before_refit, result.model)
    )
    assert after > before + 0.1


def test_a_model_states_the_settings_that_were_used(fit):
    texts, labels = toy.corpus()
    held_out = fit(epochs=1).model.settings
    assert (held_out.refit, held_out.fit_class_offsets, held_out.label_smoothing) == (
        True,
        False,
        0.1,
    )
    given = fit(dev=toy.corpus(30, seed=1), epochs=1).model.settings
    assert (given.refit, given.fit_class_offsets) == (False, True)
    multi_label = fit((texts, [[label] for label in labels]), epochs=1).model.settings
    assert multi_label.label_smoothing == 0
    # A child starts from the recipe again, since its data may differ.
    assert continue_settings(multi_label, None).label_smoothing == 0.1
    assert continue_settings(given, None).refit


def test_the_temperature_fits_the_scores_to_the_dev_accuracy(fit):
    texts, labels = toy.corpus(300, seed=1)
    noisy = [labels[i - 1] if i % 4 == 0 else y for i, y in enumerate(labels)]
    model = fit(dev=(texts, noisy), label_smoothing=0.0, patience=4).model
    assert Predictor(model).probabilities(texts).max(axis=1).mean() == pytest.approx(0.75, abs=0.05)
    assert abs(np.log(model.temperature)) > 0.2


def network(recipe, **choices):
    architecture = dataclasses.asdict(resolve(recipe, **choices).architecture)
    return build_model(np.ones((5, 4)), 3, seed=0, **architecture)


def test_the_second_channel_can_start_at_random():
    for random in False, True:
        frozen, trained = build_model(np.ones((5, 4)), random_second_channel=random).embeddings
        assert (frozen.get_weights()[0][1:] == 1).all()
        assert (0 < np.abs(trained.get_weights()[0][1:]).max() <= 0.25) == random


def test_kim2014_follows_its_author():
    scores = network("kim2014").get_layer("scores")
    assert not scores.kernel.numpy().any() and scores.kernel.constraint.max_value == 1.5


def test_the_ladder_follows_its_source():
    multi, single, pooling = (
        network("zenrran2018"),
        network("zenrran2018", mode="non-static"),
        network("pooling"),
    )
    assert not multi.get_layer("trained").get_weights()[0].any()
    assert [conv.kernel_size[0] for conv in multi.convolutions] == [1, 2, 3, 4]
    assert multi.convolutions[0].activation is keras.activations.relu
    assert (
        single.convolutions[0].activation
        is pooling.get_layer("pooled").activation
        is keras.activations.tanh
    )
    for model in multi, single, pooling:
        assert model.get_layer("dropout").rate == model.get_layer("embedding_dropout").rate == 0.3
        assert model.get_layer("hidden").units == model.get_layer("dropout").input.shape[-1] // 2


def test_no_variable_is_int32_which_has_no_gpu_kernel():
    model = network("default")
    model.optimizer.build(model.trainable_weights)
    assert model.optimizer.variables and "int32" not in {
        v.dtype for v in model.variables + model.optimizer.variables
    }
