"""Integer tables, and the kernel that is compiled for a model's shape."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import toy

from kimcnn_tf import TextClassifier
from kimcnn_tf.config import PAD, Architecture
from kimcnn_tf.insight.explain import explain
from kimcnn_tf.model.weights import to_keras
from kimcnn_tf.runtime import table
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.runtime.unrolled import UnrolledPooling
from kimcnn_tf.store.folder import load
from kimcnn_tf.store.model import Version

pytestmark = pytest.mark.usefixtures("without_saved_model")

TEXTS = [*toy.corpus(40)[0], *toy.ODD]


@pytest.fixture(autouse=True)
def round_small_tables(monkeypatch):
    monkeypatch.setattr(table, "SMALL_BYTES", 0)


def greatest_sums(products, words, widths, maps):
    """Pool one text by the definition, in 64 bits."""
    padding = [PAD] * max(widths)
    rows = products[[*padding, *words, *padding]].astype(np.int64).reshape(-1, sum(widths), maps)
    num_windows = len(rows) - max(widths) + 1
    sums = np.zeros((len(widths), num_windows, maps), np.int64)
    for slot, (branch, offset) in enumerate(table.slots(widths)):
        sums[branch] += rows[offset : offset + num_windows, slot]
    return sums.max(axis=1).ravel()


@pytest.mark.parametrize(
    ("dtype", "highest"), [(np.int8, 31), (np.int16, 8191), (np.int16, 8192), (np.int16, 32767)]
)
def test_no_sum_overflows_in_either_direction(dtype, highest):
    architecture = Architecture(widths=(2, 4, 1), maps=37)
    rng = np.random.default_rng(0)
    products = rng.integers(np.iinfo(dtype).min, highest, (20, 7 * 37), dtype, endpoint=True)
    products[PAD] = 0
    products[1] = highest
    texts = [[], [1] * 4, *(rng.integers(2, 20, length) for length in (1, 2, 3, 0, 50, 7))]
    bounds = np.cumsum([0, *map(len, texts)])

    pooling = UnrolledPooling(architecture, products)
    pooled = pooling.pool(np.concatenate(texts).astype(np.int32), bounds)
    expected = [greatest_sums(products, words, (2, 4, 1), 37) for words in texts]
    np.testing.assert_array_equal(pooled, expected)
    assert (pooling.sum_dtype == dtype) == (4 * highest <= np.iinfo(dtype).max)


@pytest.mark.parametrize(
    ("quantized_format", "dtype", "tolerance"), [(None, np.int16, 1e-3), (3, np.int8, 0.03)]
)
def test_it_follows_the_graph_and_explains_its_own_logits(quantized_format, dtype, tolerance):
    model = replace(toy.random_model(linear=True), quantized_format=quantized_format)
    predictor = Predictor(model)
    assert predictor.table.products.dtype == dtype
    assert table.has_headroom(model.settings, predictor.table.products)
    assert predictor._unrolled

    expected = to_keras(model)(predictor.encoder.padded(TEXTS)).numpy()
    np.testing.assert_allclose(predictor.probabilities(TEXTS), expected, atol=tolerance)
    logits = predictor.logits(predictor.encoder.encode(TEXTS)).max(axis=1)
    results = list(explain(predictor, TEXTS))
    assert [result.logit for result in results] == logits.tolist()
    totals = [r.bias + sum(phrase.contribution for phrase in r.phrases) for r in results]
    np.testing.assert_allclose(totals, logits, atol=1e-4)


def test_int8_is_not_used_where_it_would_show(monkeypatch):
    monkeypatch.setattr(table, "MAX_QUANTIZED_LOGIT_NOISE", 1e-4)
    model = replace(toy.random_model(), quantized_format=3)
    assert table.precompute_table(model).products.dtype == np.int16


def test_a_quantized_model_of_format_2_keeps_its_rounding():
    model = replace(toy.random_model(), quantized_format=2)
    products = table.precompute_table(model).products
    assert products.dtype == np.int16
    assert np.abs(products).max() == 32767
    assert not table.has_headroom(model.settings, products)


def test_an_int8_table_is_pickled_but_never_saved(tmp_path):
    folder = TextClassifier._from_version(Version(toy.random_model())).save(tmp_path, quantize=True)
    quantized = TextClassifier.load(folder)
    assert quantized._predictor.table.products.dtype == np.int8
    copy = pickle.loads(pickle.dumps(quantized))
    np.testing.assert_array_equal(copy.predict_proba(TEXTS), quantized.predict_proba(TEXTS))
    assert load(copy.save(tmp_path, quantize=False)).table.products.dtype == np.int16
