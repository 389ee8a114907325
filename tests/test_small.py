"""Small models: a low rank, in int8."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import toy

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.config import MODES, SMALL_MAPS, resolve
from kimcnn_tf.model.low_rank import BINARY_RANK, RANK, reduce_rank, small_model
from kimcnn_tf.model.weights import to_keras
from kimcnn_tf.runtime import table
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store.folder import load
from kimcnn_tf.store.model import Version, Weights, weight_shapes

TEXTS = ["we saw the moon", "a very old cat", "some new sun there", "cat", ""]


def wide_model(num_words=300, dimensions=200, num_classes=3):
    """Random weights whose table has a higher rank than a small model's."""
    rng = np.random.default_rng(0)
    model = toy.random_model(maps=30)
    words = (*model.vocabulary, *(f"w{i}" for i in range(num_words)))
    shapes = weight_shapes(model.settings, len(words), dimensions, num_classes).values()
    arrays = [rng.normal(0, 0.1, shape).astype("f4") for shape in shapes]
    weights = Weights.from_arrays(arrays, model.settings)
    return replace(model, vocabulary=words, classes=tuple(range(num_classes)), weights=weights)


def info(kimcnn, folder):
    return json.loads(kimcnn("info", folder, "--json").out)


@pytest.fixture(scope="module")
def small_folder(classifier, tmp_path_factory):
    return classifier.save(tmp_path_factory.mktemp("small"), small=True)


@pytest.mark.parametrize(
    "options",
    [
        *({"mode": mode} for mode in MODES),
        {"recipe": "zenrran2018"},
        {"linear": True, "multi_label": True, "stride": 2},
        {"maps": 1, "widths": (2,)},
    ],
    ids=str,
)
def test_at_full_rank_only_the_rounding_changes_the_graph(options):
    model = toy.random_model(**options)
    small = small_model(model)
    ids = model.encoder().padded(TEXTS)
    scores = to_keras(small)(ids)
    assert len(small.weights.channels) == 1
    np.testing.assert_allclose(scores, to_keras(model)(ids), atol=0.02)
    np.testing.assert_allclose(Predictor(small).probabilities(TEXTS), scores, atol=1e-5)


def test_frequent_words_and_influential_filters_are_kept_best():
    model = wide_model(num_classes=2)
    output = model.weights.head[0]
    is_influential = np.arange(len(output.kernel)) % 30 < 5  # the first maps of each width
    output = output._replace(kernel=np.where(is_influential[:, None], 9, 1) * output.kernel)
    output = output._replace(kernel=output.kernel.astype("f4"))
    model = replace(model, weights=replace(model.weights, head=(output,)))
    small = small_model(model)
    assert small.dimensions == BINARY_RANK

    errors = table.precompute_table(small).products - table.precompute_table(model).products
    errors = errors.reshape(len(errors), -1, 30) ** 2
    assert errors[1:30].mean() < errors[-30:].mean() / 3
    assert errors[..., :5].mean() < errors[..., 5:].mean() / 3


def test_more_classes_get_a_higher_rank():
    assert small_model(wide_model(num_classes=3)).dimensions == RANK


def test_weights_of_zero_stay_finite():
    model = toy.random_model()
    zeros = Weights.from_arrays([0 * array for array in model.weights.arrays], model.settings)
    assert all(np.isfinite(array).all() for array in reduce_rank(zeros, 4).arrays)


def test_a_small_folder_is_small_and_is_served(tmp_path):
    classifier = TextClassifier._from_version(Version(wide_model(num_words=3000, num_classes=2)))
    quantized = classifier.save(tmp_path, quantize=True)
    small = classifier.save(tmp_path, small=True)
    sizes = [(each / "assets/weights.safetensors").stat().st_size for each in (small, quantized)]
    assert sizes[0] < sizes[1] / 2

    loaded = TextClassifier.load(small)
    signature = tf.saved_model.load(str(small)).signatures["serving_default"]
    served = signature(text=tf.constant(TEXTS))["probabilities"]
    np.testing.assert_allclose(served, loaded.model_(loaded.encode(TEXTS)), atol=1e-5)


def test_a_small_model_explains_its_answers(small_folder):
    (explanation,) = TextClassifier.load(small_folder).explain(["we saw a pony"])
    assert explanation["label"] == "pets"
    total = explanation["bias"] + sum(each["contribution"] for each in explanation["phrases"])
    assert total == pytest.approx(explanation["logit"], abs=1e-3)


def test_a_fitted_small_model_answers_as_the_saved_one(vectors, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "SMALL_BYTES", 0)  # so that the table is rounded, as a real one is
    monkeypatch.setattr(table, "MAX_QUANTIZED_LOGIT_NOISE", np.inf)
    fitted = TextClassifier(vectors=vectors, small=True, linear="on", **toy.QUICK)
    fitted.fit(*toy.corpus())
    loaded = TextClassifier.load(fitted.save(tmp_path))
    assert loaded._predictor.table.products.dtype == np.int8
    for copy in (loaded, pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(copy.predict_proba(TEXTS), fitted.predict_proba(TEXTS))
    # Fitting it again must train the same kind of model.
    assert (loaded.small, loaded.mode, loaded.maps) == (True, "multichannel", toy.QUICK["maps"])


def test_train_small(kimcnn, data, vectors, tmp_path):
    flags = ["--data", data, "--test", toy.write_csv(tmp_path / "test.csv", *toy.corpus(60, 1))]
    flags += ["--vectors", vectors, "--epochs", 2, "--out", tmp_path / "model"]
    trained = json.loads(kimcnn("train", "--small", *flags, "--json").out)
    assert trained["small"] and trained["quantized"]
    assert trained["settings"]["maps"] == SMALL_MAPS
    assert trained["scores"]["split"] == "test"
    assert "This multichannel model" in (tmp_path / "model/reports/1.html").read_text()
    assert "small (low rank), quantized to int8" in kimcnn("info", tmp_path / "model").out


@pytest.mark.parametrize("flag", ["--small", "--quantize"])
def test_an_export_stays_small_or_quantized(flag, kimcnn, saved, tmp_path):
    kimcnn("export", saved, flag, "--out", tmp_path)
    kimcnn("export", tmp_path, "--threshold", 0.5)
    kimcnn("export", tmp_path, "--no-quantize")
    descriptions = [info(kimcnn, tmp_path / number) for number in "123"]
    assert [each["quantized"] for each in descriptions] == [True, True, False]
    assert [each["small"] for each in descriptions] == [flag == "--small"] * 3
    first, second = (load(tmp_path / number).model.weights.arrays for number in "12")
    assert all(map(np.array_equal, first, second))


def test_the_full_models_scores_are_not_passed_on(kimcnn, saved, small_folder):
    assert info(kimcnn, saved)["scores"]
    assert info(kimcnn, small_folder)["scores"] is None


def test_what_a_small_model_cannot_do_is_refused(kimcnn, small_folder, data, tmp_path):
    assert (
        "small model has no `neighbors`" in kimcnn("neighbors", small_folder, "cat", status=2).err
    )
    train = ["train", "--data", data, "--init-from", small_folder, "--out", tmp_path]
    assert "small model cannot be continued with --init-from" in kimcnn(*train, status=2).err
    loaded = TextClassifier.load(small_folder)
    with pytest.raises(KimCNNError, match="small model's `model_`"):
        loaded.model_ = loaded.model_


def test_a_model_without_filters_cannot_be_small():
    with pytest.raises(KimCNNError, match="needs filters"):
        resolve("pooling", small=True)
    with pytest.raises(KimCNNError, match="needs filters"):
        small_model(toy.random_model(recipe="linear"))
