"""What Keras users expect: true settings, callbacks that change weights, clones and precisions."""

import json

import keras
import numpy as np
import pytest
import sklearn.base
import tensorflow as tf
import toy

from kimcnn_tf import KimCNNError, TextClassifier, Vocabulary, build_encoder, build_model
from kimcnn_tf.model.callbacks import AverageWeights

pytestmark = pytest.mark.usefixtures("without_saved_model")

SMALL = {"maps": 4, "widths": (2,), "seed": 0}
CLASSES = list(toy.CUES)
TEXTS, LABELS = toy.corpus(60)
NUMBERS = np.unique(LABELS, return_inverse=True)[1]


@pytest.fixture(scope="module")
def vocabulary(vectors):
    return Vocabulary(toy.corpus()[0], vectors=vectors)


@pytest.fixture(scope="module")
def ids(vocabulary):
    return vocabulary.encode(TEXTS)


def build(vocabulary, **options):
    return build_model(vocabulary.embeddings, 3, **SMALL | {"recipe": "default"} | options)


def assert_settings(classifier, **expected):
    settings = classifier._version.model.known_settings()
    assert {name: settings[name] for name in expected} == expected


def assert_same_weights(model, other):
    for ours, theirs in zip(model.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_readmes_script_saves_what_ran_and_can_be_continued(vocabulary, ids, kimcnn, tmp_path):
    model = build(vocabulary, recipe=None)
    model.fit(
        tf.data.Dataset.from_tensor_slices((ids, NUMBERS)).batch(20),
        epochs=2,
        verbose=0,
        shuffle=False,
    )
    path = vocabulary.classifier(model, CLASSES).save(tmp_path)
    expected = {
        "recipe": None,
        "optimizer": "adadelta",
        "learning_rate": 1.0,
        "label_smoothing": 0.0,
        "word_dropout": 0.0,
        "average_epochs": "off",
        "refit": False,
        "linear": "off",
        "epochs": 2,
        "batch_size": None,
        "patience": None,
    }
    shown = json.loads(kimcnn("info", path, "--json").out)["settings"]
    assert {name: shown[name] for name in expected} == expected
    loaded = TextClassifier.load(path)
    assert_settings(loaded, **expected)

    # Adadelta's rate of 1 would wreck the Adam of the clone's recipe.
    clone = sklearn.base.clone(loaded)
    assert (clone.recipe, clone.learning_rate, clone.batch_size) == ("default", None, None)
    continued = TextClassifier(init_from=path).fit(*toy.corpus(60, seed=1))
    assert_settings(continued, optimizer="adadelta", batch_size=50, recipe="default")


def test_the_settings_follow_compile_and_a_keras_file(vocabulary, ids, tmp_path):
    model = build(vocabulary)
    assert_settings(vocabulary.classifier(model, CLASSES), optimizer=None, epochs=None)
    model.get_layer("dropout").rate = 0.25
    model.get_layer("scores").kernel.constraint = None
    model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
    stopping = keras.callbacks.EarlyStopping(patience=1, min_delta=9)
    model.fit(ids, NUMBERS, 30, 9, 0, [stopping], validation_data=(ids, NUMBERS))
    model.compile("sgd", "sparse_categorical_crossentropy")  # this has not run
    model.save(tmp_path / "model.keras")
    model = keras.models.load_model(tmp_path / "model.keras")
    classifier = vocabulary.classifier(model, CLASSES, dev=(TEXTS, LABELS))
    assert_settings(classifier, optimizer="adam", learning_rate=0.003, label_smoothing=0.0)
    assert_settings(classifier, epochs=2, batch_size=30, patience=1, monitor="loss")
    assert_settings(classifier, dropout=0.25, max_norm="off", word_dropout=0.1, refit=False)
    assert "learning_rate = 0.003" in classifier._version.report
    assert "embedding_rate" not in classifier._version.report

    model.fit(ids, NUMBERS, 30, verbose=0)
    classifier = vocabulary.classifier(model, CLASSES)
    assert_settings(classifier, optimizer=None, learning_rate=None, epochs=3, batch_size=30)


def test_an_earlier_config_does_not_vouch_for_the_default_recipe(vocabulary):
    model = build(vocabulary)
    config = dict(model.get_config())
    assert type(model).from_config(config).recipe == "default"
    del config["fit_settings"]
    assert type(model).from_config(config).recipe is None


def test_a_rate_that_changes_is_unknown(vocabulary, ids):
    model = build(vocabulary)
    model.fit(ids, NUMBERS, verbose=0)
    classifier = vocabulary.classifier(model, CLASSES)
    assert_settings(classifier, optimizer="adam-adadelta", learning_rate=6e-4, embedding_rate=0.3)
    assert_settings(classifier, label_smoothing=0.1, batch_size=32, average_epochs=1.0)
    halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    model.fit(ids, NUMBERS, verbose=0, callbacks=[halving])
    classifier = vocabulary.classifier(model, CLASSES)
    assert_settings(classifier, optimizer="adam-adadelta", learning_rate=None)


def test_a_schedule_without_a_config_and_a_losses_alias_train_as_unknown(vocabulary, ids):
    class WarmUp(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 1e-4 * keras.ops.cast(step + 1, "float32")

    model = build(vocabulary)
    model.compile(keras.optimizers.Adam(WarmUp()), "crossentropy")
    model.fit(ids, NUMBERS, verbose=0)
    classifier = vocabulary.classifier(model, CLASSES)
    assert_settings(classifier, learning_rate=None, label_smoothing=None, epochs=1)


def test_assigned_weights_keep_only_the_settings_of_both_trainings(saved):
    classifier = TextClassifier.load(saved)
    before = classifier._version.model.known_settings()
    clone = keras.models.clone_model(classifier.model_)
    clone.set_weights(classifier.model_.get_weights())
    classifier.model_ = clone
    assert_settings(classifier, **before)
    clone.fit(classifier.encode(TEXTS), NUMBERS, before["batch_size"], verbose=0)
    classifier.model_ = clone
    assert_settings(classifier, optimizer=None, epochs=None, batch_size=before["batch_size"])


def test_a_callbacks_change_holds_at_every_hook(vocabulary, ids):
    model = build(vocabulary)
    bias = model.convolutions[0].bias
    start = model.get_weights()
    hooks = ["train_begin", "epoch_begin", "train_batch_begin", "train_batch_end"]
    hooks += ["test_end", "epoch_end", "train_end"]
    for hook in hooks:
        model.set_weights(start)
        epochs = []

        def change(*args, epochs=epochs, hook=hook, **kwargs):
            if len(epochs) == 2 or hook.endswith(("train_begin", "train_end")):
                bias.value[0].assign(5.0)

        callbacks = [
            keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_, seen=epochs: seen.append(1)),
            keras.callbacks.LambdaCallback(**{f"on_{hook}": change}),
        ]
        model.fit(ids, NUMBERS, 30, 3, 0, callbacks, validation_data=(ids, NUMBERS))
        assert bias.numpy()[0] == pytest.approx(5, abs=0.02), hook


def test_early_stopping_restores_the_best_average_and_steps_copy_nothing(
    vocabulary, ids, monkeypatch
):
    copies = []
    current_values = AverageWeights._current_values
    monkeypatch.setattr(
        AverageWeights, "_current_values", lambda self: copies.append(1) or current_values(self)
    )
    model = build(vocabulary)
    stopping = keras.callbacks.EarlyStopping(patience=1, min_delta=9, restore_best_weights=True)
    callbacks = [stopping, keras.callbacks.TerminateOnNaN()]
    history = model.fit(ids, NUMBERS, 4, 5, 0, callbacks, validation_data=(ids, NUMBERS))
    first, second = history.history["val_loss"]
    assert first != second
    assert model.evaluate(ids, NUMBERS, 4, verbose=0)[0] == pytest.approx(first, abs=1e-6)
    assert len(copies) < 15  # the steps of one epoch


@pytest.mark.parametrize("mode", ["multichannel", "non-static"])
def test_a_clone_trains_as_its_original_did(vocabulary, ids, mode):
    model = build(vocabulary, mode=mode)
    model.convolutions[0].kernel.regularizer = keras.regularizers.L2(0.5)
    model.fit(ids, NUMBERS, verbose=0, shuffle=False)
    clone = keras.models.clone_model(model)
    assert clone.fit_settings is None
    clone.fit(ids, NUMBERS, verbose=0, shuffle=False)
    assert_same_weights(clone, model)
    ours, theirs = (vocabulary.classifier(each, CLASSES) for each in (clone, model))
    assert ours._version.model.known_settings() == theirs._version.model.known_settings()


def test_a_clone_may_share_layers_and_one_with_other_layers_is_plain(vocabulary, ids):
    model = build(vocabulary)
    trained = model.get_layer("trained").embeddings
    trained.assign(trained * 2)
    before = trained.numpy()
    vocabulary.classifier(
        keras.models.clone_model(model, clone_function=lambda layer: layer), CLASSES
    )
    np.testing.assert_array_equal(trained.numpy(), before)

    def with_noise(layer, *args, **kwargs):
        outputs = layer(*args, **kwargs)
        return keras.layers.GaussianNoise(0.1)(outputs) if layer.name == "conv_2" else outputs

    with pytest.raises(KimCNNError, match="same layers; got a Functional"):
        vocabulary.classifier(keras.models.clone_model(model, call_function=with_noise), CLASSES)


@pytest.mark.parametrize("recursive", [False, True])
def test_a_cloned_encoder_has_its_vectors_and_its_class(vocabulary, recursive):
    encoder = build_encoder(vocabulary.embeddings, **SMALL)
    inputs = keras.Input((None,), dtype="int32")
    outer = keras.models.clone_model(keras.Model(inputs, encoder(inputs)), recursive=recursive)
    for clone in (outer.layers[1], keras.models.clone_model(encoder)):
        assert type(clone) is type(encoder)
        assert (clone.trained_words, clone.supports_jit) == (encoder.trained_words, False)
        assert_same_weights(clone, encoder)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_a_model_in_mixed_precision_becomes_a_classifier(vocabulary, ids, policy, tmp_path):
    exact = build(vocabulary)
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = build(vocabulary)
        start = model.convolutions[0].kernel.numpy()
        model.fit(ids, NUMBERS, verbose=0)
        kernel = model.convolutions[0].kernel
        assert not np.array_equal(kernel.numpy(), start)
        kernel.assign(kernel * 100)  # confident scores, whose rounding shows
        classifier = vocabulary.classifier(model, CLASSES)
        loaded = TextClassifier.load(classifier.save(tmp_path))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert model.convolutions[0].dtype_policy.name == policy
    assert_settings(loaded, optimizer="adam-adadelta", learning_rate=6e-4)
    exact.set_weights(model.get_weights())
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), exact(ids), atol=2e-3)

    model.convolutions[0].activation = lambda x: keras.activations.relu(x) * 1.1
    with pytest.raises(KimCNNError, match="a layer was changed"):
        vocabulary.classifier(model, CLASSES)


def test_the_tensorboard_extra_serves_the_callback(vocabulary, ids, tmp_path):
    pytest.importorskip("tensorboard")
    logging = keras.callbacks.TensorBoard(tmp_path, histogram_freq=1)
    build(vocabulary).fit(ids, NUMBERS, verbose=0, callbacks=[logging])
    (events,) = (tmp_path / "train").glob("events.*")
    assert b"epoch_loss" in events.read_bytes()
