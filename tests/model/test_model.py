"""`build_model` behaves as any Keras model does."""

import dataclasses
import gc
import weakref

import keras
import numpy as np
import pytest
import toy

from kimcnn_tf import KimCNNError, build_model
from kimcnn_tf.config import Architecture

pytestmark = pytest.mark.usefixtures("without_saved_model")

RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(20, 6)).astype("float32")
IDS = RNG.integers(1, 20, (60, 5), dtype="int32")
LABELS = (IDS == 3).any(axis=1).astype(int)


def small(mode="multichannel", **options):
    return build_model(VECTORS, 2, mode, **{"maps": 8, "widths": (2, 3), "seed": 0, **options})


def test_the_default_graph_is_the_papers():
    model = build_model(VECTORS, num_classes=2, mode="multichannel")

    def of(kind):
        return [layer for layer in model.layers if type(layer) is kind]

    assert [layer.trainable for layer in of(keras.layers.Embedding)] == [False, True]
    assert [c.kernel.shape for c in of(keras.layers.Conv2D)] == [(w, 6, 2, 100) for w in (3, 4, 5)]
    assert len(of(keras.layers.GlobalMaxPooling2D)) == 3
    assert of(keras.layers.Dropout)[0].rate == 0.5
    assert model.layers[-1].kernel_constraint.max_value == 3
    assert all(type(layer).__module__.startswith("keras.") for layer in model.layers)
    assert model.jit_compile is False


@pytest.mark.parametrize(
    ("mode", "pretrained", "moves"),
    [
        ("rand", [False], [True]),
        ("static", [True], [False]),
        ("non-static", [True], [True]),
        ("multichannel", [True, True], [False, True]),
    ],
)
def test_modes(mode, pretrained, moves):
    model = small(mode, max_norm=0.5)
    before = [layer.get_weights()[0] for layer in model.embeddings]
    model.fit(IDS * (IDS > 2), LABELS, verbose=0)
    after = [layer.get_weights()[0] for layer in model.embeddings]
    assert [np.array_equal(table[1:], VECTORS[1:]) for table in before] == pretrained
    assert [not np.array_equal(a, b) for a, b in zip(before, after, strict=True)] == moves
    assert not any(table[0].any() for table in after)
    assert np.linalg.norm(model.layers[-1].kernel.numpy(), axis=0).max() < 0.5001


@pytest.mark.parametrize(
    "options", [{}, {"padding": "half", "stride": 2}, {"encoder": "max"}, {"encoder": "mean"}]
)
@pytest.mark.parametrize("text", [[], [4], [4, 9, 2, 7, 7, 1]])
def test_scores_depend_on_neither_batch_nor_padding(options, text):
    model = small(**options)
    for conv in model.convolutions:
        conv.bias.assign(np.full(8, 0.05))
    alone = model(np.array([text or [0]], "int32"))
    batch = np.array([text + [0] * (15 - len(text)), range(1, 16)], "int32")
    np.testing.assert_allclose(model(batch)[:1], alone, atol=1e-6)
    np.testing.assert_allclose(model.forward(batch)[:1], alone, atol=1e-6)


def test_it_learns_and_reports_what_stock_keras_reports():
    model = small(dropout=0.0)
    stop = keras.callbacks.EarlyStopping("val_accuracy", patience=30, restore_best_weights=True)
    model.fit(IDS, LABELS, 10, 25, verbose=0, callbacks=[stop], validation_data=(IDS, LABELS))
    stock = keras.Model(model.input, model.output)
    stock.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    options = {"sample_weight": np.arange(60.0), "verbose": 0}
    scores = model.evaluate(IDS, LABELS, **options)
    np.testing.assert_allclose(scores, stock.evaluate(IDS, LABELS, **options), rtol=1e-4)
    assert scores[1] > 0.95


def test_a_weight_of_zero_removes_a_row():
    weights = []
    for options in ({"class_weight": {0: 1, 1: 0}}, {"sample_weight": 1.0 - LABELS}):
        model = small()
        model.fit(IDS, LABELS, verbose=0, shuffle=False, **options)
        weights.append(model.embeddings[1].get_weights()[0])
    np.testing.assert_allclose(*weights, atol=1e-6)
    np.testing.assert_array_equal(weights[0][3], VECTORS[3])  # word 3 is only in class 1


def test_a_saved_model_trains_on_as_the_original_does(tmp_path):
    model = small(dropout=0.0)
    model.convolutions[0].activation = keras.activations.tanh
    model.fit(IDS, LABELS, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(IDS, LABELS, verbose=0, shuffle=False)
    np.testing.assert_allclose(loaded(IDS), model(IDS), atol=1e-6)


def test_importing_the_package_is_enough_to_load_a_model(tmp_path):
    small().save(tmp_path / "model.keras")
    script = "import kimcnn_tf, keras; print(keras.models.load_model('model.keras').name)"
    assert toy.python("-c", script, cwd=tmp_path).stdout == "kim_cnn\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "multi"}, "mode must be one of rand, static"),
        ({"widths": (3, 3)}, "different whole numbers"),
        ({"filters": 3}, "keyword must be one of mode, encoder, widths, maps"),
        ({"dropout": 1}, "dropout must be"),
        ({"num_classes": 1}, "num_classes must be"),
        ({"embeddings": [1.0, 2.0]}, r"shape \[words, dimensions\]"),
        ({"embeddings": [[0.0], [np.nan], [np.inf]]}, "finite numbers; row 1 is the first"),
        ({"max_norm": "none"}, "max_norm must be a number above 0, or 'off'; got 'none'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(KimCNNError, match=message):
        build_model(**{"embeddings": VECTORS, **options})


def test_a_fitted_model_frees_its_weights_when_dropped():
    model = small()
    model.fit(IDS, LABELS, verbose=0)
    model.predict(IDS, verbose=0)
    handles = [weakref.ref(layer.embeddings.handle) for layer in model.embeddings]
    del model
    gc.collect()
    assert [handle() for handle in handles] == [None, None]


def test_the_docstring_of_build_model_describes_every_keyword():
    for field in dataclasses.fields(Architecture):
        assert f"    {field.name}: " in build_model.__doc__
