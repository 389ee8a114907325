"""Everything that uses a bag-of-words branch, against the stock graph."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
import toy

from kimcnn_tf.export.saved_model import save
from kimcnn_tf.insight.explain import explain
from kimcnn_tf.model.weights import get_weights, set_weights, to_keras
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.runtime.scorer import add_word_scores, word_counts
from kimcnn_tf.store import folder
from kimcnn_tf.store.model import WORD_SCORES, LinearBranch, Version
from kimcnn_tf.store.tensors import pack, unpack
from kimcnn_tf.text.vocabulary import Ids

TEXTS = [
    b"cat cat cat the moon cat the",
    b"qqq zzz",
    b"",
    b"qqq sun qqq",
    b"sun " * 100,
    *(text.encode() for text in toy.corpus(20)[0]),
]


def with_branch(model, linear):
    return replace(model, weights=replace(model.weights, linear=linear))


def padded(model):
    return model.encoder().padded(TEXTS)


def formula(branch, word_ids):
    """Return one text's logits, computed densely in float64."""
    counts = np.bincount(word_ids, minlength=len(branch.idf))
    x = np.where(counts, 1 + np.log(np.maximum(counts, 1)), 0) * branch.idf
    return x / (np.linalg.norm(x) or 1) @ branch.word_scores


def test_the_stock_graph_adds_the_formula_to_the_cnn():
    model = toy.random_model(linear=True)
    ids = padded(model)
    cnn = to_keras(with_branch(model, None))(ids).numpy()
    branch = np.array([formula(model.weights.linear, row) for row in ids])
    assert np.abs(branch).max() > 1
    expected = keras.ops.softmax(np.log(cnn) + branch)
    np.testing.assert_allclose(to_keras(model)(ids), expected, atol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"multi_label": True}, {"encoder": "mean"}, {"hidden_layer": True}], ids=str
)
def test_the_runtime_the_fast_path_and_the_explanations_equal_the_stock_graph(options):
    model = toy.random_model(linear=True, **options)
    network = to_keras(model)
    predictor = Predictor(model)
    ids = padded(model)
    expected = network(ids).numpy()
    np.testing.assert_allclose(predictor.probabilities(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(network.forward(ids), expected, atol=1e-5)

    logits = keras.Model(network.input, network.get_layer("logits").output)(ids).numpy()
    for class_id in range(3):
        results = list(explain(predictor, TEXTS, [class_id] * len(TEXTS)))
        totals = [r.bias + sum(phrase.contribution for phrase in r.phrases) for r in results]
        np.testing.assert_allclose(totals, logits[:, class_id], atol=1e-4)
        np.testing.assert_allclose([r.logit for r in results], totals, atol=1e-4)


def test_a_words_term_is_shared_among_its_occurrences():
    model = toy.random_model(linear=True)

    def phrases(model):
        (result,) = explain(Predictor(model), ["cat qqq cat"], [0])
        assert len({(p.start, p.end) for p in result.phrases}) == len(result.phrases)
        return {(p.start, p.end): p.contribution for p in result.phrases}

    cnn = phrases(with_branch(model, None))
    half = model.weights.linear.word_scores[model.vocabulary.index("cat"), 0] / 2
    expected = cnn | {span: cnn.get(span, 0) + half for span in [(0, 1), (2, 3)]}
    assert phrases(model) == pytest.approx(expected, abs=1e-6)


def test_the_loop_with_a_large_vocabulary_in_any_batch_and_thread():
    rng = np.random.default_rng(0)
    branch = LinearBranch(
        idf=rng.uniform(1, 9, 5000).astype("f4"),
        word_scores=rng.normal(size=(5000, 41)).astype("f4"),
    )
    rows = [rng.zipf(1.2, n) % 5000 for n in (0, 1, 2, 7, 300, 0, 20_000, 40)]
    rows.append(np.tile(np.arange(5000), 2))

    def logits(rows):
        bounds = np.cumsum([0, *map(len, rows)])
        total = np.zeros((len(rows), 41), "f4")
        ids = Ids(values=np.concatenate(rows).astype("i4"), bounds=bounds)
        add_word_scores(branch, ids, word_counts(5000), total)
        return total

    alone = np.concatenate([logits([row]) for row in rows])
    np.testing.assert_allclose(alone, [formula(branch, row) for row in rows], atol=1e-4)
    with ThreadPoolExecutor(4) as pool:
        for together in pool.map(logits, [rows] * 8):
            np.testing.assert_array_equal(together, alone)


@pytest.mark.parametrize(("quantize", "multi_label"), [(False, False), (True, True)])
def test_a_saved_version_equals_the_stock_graph(tmp_path, quantize, multi_label):
    model = toy.random_model(linear=True, multi_label=multi_label)
    version = save(Version(model), tmp_path, quantize)
    loaded = folder.load(version).model
    assert not any(array.flags.writeable for array in loaded.weights.linear)
    network = to_keras(loaded)
    ids = padded(model)
    expected = network(ids).numpy()
    np.testing.assert_allclose(expected, to_keras(model)(ids), atol=0.03 if quantize else 0)
    unpickled = pickle.loads(pickle.dumps(loaded))
    np.testing.assert_allclose(Predictor(unpickled).probabilities(TEXTS), expected, atol=1e-5)

    served = tf.saved_model.load(str(version))
    for repeats in (0, 1, 60):  # no chunk, one and several
        texts = tf.constant(TEXTS * repeats, tf.string)
        answer = served.signatures["serving_default"](text=texts)["probabilities"]
        np.testing.assert_allclose(answer, np.tile(expected, (repeats, 1)), atol=1e-5)
    examples = [tf.train.Example() for _ in TEXTS]
    for example, text in zip(examples, TEXTS, strict=True):
        example.features.feature["text"].bytes_list.value.append(text)
    records = tf.constant([example.SerializeToString() for example in examples])
    scores = served.signatures["classify"](inputs=records)["scores"]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    sentence = keras.Model(network.input, network.get_layer("sentence").output)(ids)
    vectors = served.signatures["embed"](text=tf.constant(TEXTS))["vector"]
    np.testing.assert_allclose(vectors, sentence, atol=1e-5)


def test_quantizing_keeps_weak_words_beside_a_decisive_one():
    model = toy.random_model(linear=True)
    scores = model.weights.linear.word_scores.copy()
    scores[5] *= 1000
    scores[6] = 0
    model = with_branch(model, model.weights.linear._replace(word_scores=scores))
    stored = pack(model.weights, model.settings, quantize=True)
    assert stored[WORD_SCORES].dtype == np.int8
    errors = np.abs(unpack(stored, model.settings).linear.word_scores - scores)
    assert (errors <= np.abs(scores).max(axis=1, keepdims=True) / 250).all()


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("idf", lambda idf: idf[:-1]),
        ("idf", lambda idf: idf.astype("f8")),
        ("idf", lambda idf: idf + 1),
        ("word_scores", lambda scores: scores[:-1]),
        ("word_scores", lambda scores: scores[:, :-1]),
        ("word_scores", lambda scores: scores.astype("i1")),
    ],
)
def test_a_branch_that_does_not_fit_is_refused(field, damage):
    model = toy.random_model(linear=True)
    linear = model.weights.linear
    with pytest.raises(ValueError, match="bag-of-words branch does not fit"):
        with_branch(model, linear._replace(**{field: damage(getattr(linear, field))}))


def test_the_branch_stays_frozen_in_fit_and_survives_a_keras_file(tmp_path):
    model = toy.random_model(linear=True)
    ids = padded(model)
    network = to_keras(model)
    network.fit(ids, np.arange(len(ids)) % 3, verbose=0)
    network.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict(ids, verbose=0), network(ids), atol=1e-5)
    assert not loaded.get_layer("idf").trainable and not loaded.get_layer("word_scores").trainable

    weights = get_weights(loaded)
    assert (weights.head[0].bias != model.weights.head[0].bias).any()
    words = np.array([0, 1, 7])
    sliced = get_weights(loaded, words=words).linear
    for whole, part, expected in zip(weights.linear, sliced, model.weights.linear, strict=True):
        np.testing.assert_array_equal(whole, expected)
        np.testing.assert_array_equal(part, expected[words])
    with pytest.raises(ValueError, match="bag-of-words branch"):
        set_weights(loaded, replace(weights, linear=None))


def test_an_unfrozen_branch_gets_the_stock_graphs_gradients():
    model = toy.random_model(linear=True)
    network = to_keras(model)
    branch = [network.get_layer("idf"), network.get_layer("word_scores")]
    for layer in branch:
        layer.trainable = True
    ids = tf.constant(padded(model))

    def gradients(function):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(function(ids)[:, 0])
        found = tape.gradient(loss, [layer.kernel for layer in branch])
        # The unknown word's idf is 0, where scaling a text of such words to length 1 has no slope.
        return [tf.convert_to_tensor(gradient).numpy()[2:] for gradient in found]

    for fast, stock in zip(gradients(network.forward), gradients(network), strict=True):
        assert stock.any()
        np.testing.assert_allclose(fast, stock, atol=1e-5)
    network.fit(padded(model), np.arange(len(TEXTS)) % 3, verbose=0)
    assert (get_weights(network).linear.word_scores != model.weights.linear.word_scores).any()


def test_the_fast_path_makes_no_matrix_of_texts_by_vocabulary():
    model = toy.random_model(linear=True)
    network = to_keras(model)
    ids = padded(model)

    def has_such_a_matrix(function):
        graph = tf.function(function).get_concrete_function(tf.constant(ids)).graph
        outputs = [output for op in graph.get_operations() for output in op.outputs]
        shapes = [output.shape for output in outputs if output.shape.rank == 2]
        return any(shape[1] == len(model.vocabulary) for shape in shapes)

    assert has_such_a_matrix(lambda ids: network(ids))
    assert not has_such_a_matrix(network.forward)
    no_tokens = np.zeros((2, 0), "i4")
    np.testing.assert_allclose(network.forward(no_tokens), network(no_tokens), atol=1e-6)
