"""The fast path against the stock graph, which defines the model."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from kimcnn_tf import build_model
from kimcnn_tf.config import MODES
from kimcnn_tf.model.optimizers import AdamWithRowAdadelta

LOSS = keras.losses.SparseCategoricalCrossentropy()


def random_case(seed, mode, **changes):
    """Return two equal models of a random shape, and batches with empty texts and inner zeros."""
    rng = np.random.default_rng(seed)
    num_words = int(rng.integers(30, 90))
    num_classes = int(rng.integers(2, 6))
    options = {
        "widths": rng.choice(np.arange(1, 7), rng.integers(1, 4), replace=False),
        "maps": rng.integers(2, 9),
        "activation": ["relu", "tanh"][seed % 2],
        "padding": ["full", "half"][seed // 2 % 2],
        "stride": 1 + seed % 3,
        "hidden_layer": seed % 5 == 4,
        "max_norm": 0.8,
        "seed": seed,
        **changes,
    }
    vectors = rng.normal(0, 0.5, (num_words, rng.integers(2, 12)))
    batches = []
    for _ in range(30):
        ids = rng.integers(0, num_words, (6, rng.integers(1, 12)), dtype="int32")
        ids *= np.arange(ids.shape[1]) < rng.integers(0, ids.shape[1] + 1, (6, 1))
        batches.append((ids, rng.integers(0, num_classes, 6)))
    fast = build_model(vectors, num_classes, mode, **options)
    stock = build_model(vectors, num_classes, mode, **options)
    for model in (fast, stock):
        for conv in model.convolutions:  # a positive bias makes the padding's window matter
            conv.bias.assign(np.linspace(-0.02, 0.03, conv.filters))
    return fast, stock, batches


def stock_gradients(model, ids, labels):
    """Return the dense gradients that the stock layers give."""
    with tf.GradientTape() as tape:
        loss = LOSS(labels, model(ids, training=True)) + sum(model.losses)
    return [tf.convert_to_tensor(g) for g in tape.gradient(loss, model.trainable_weights)]


def train_stock(model, batches, optimizer_of):
    """Train through the stock layers, with `optimizer_of(variable)` for each variable."""
    optimizers = [optimizer_of(variable) for variable in model.trainable_weights]

    @tf.function(input_signature=[tf.TensorSpec([6, None], "int32"), tf.TensorSpec([6], "int64")])
    def step(ids, labels):
        gradients = stock_gradients(model, ids, labels)
        for optimizer, g, v in zip(optimizers, gradients, model.trainable_weights, strict=True):
            optimizer.apply([g], [v])

    for batch in batches:
        step(*batch)


def fit(model, batches):
    """Train with Keras's `fit`, which takes the fast path."""
    signature = tf.TensorSpec([6, None], "int32"), tf.TensorSpec([6], "int64")
    dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=signature)
    model.fit(dataset, steps_per_epoch=len(batches), verbose=0, shuffle=False)


def adadelta(_):
    return keras.optimizers.Adadelta(1.0, rho=0.95, epsilon=1e-6)


def assert_same_weights(fast, stock):
    for a, b in zip(fast.weights, stock.weights, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=2e-5, err_msg=a.path)


@pytest.mark.parametrize("seed", range(12))
def test_scores_and_gradients(seed):
    fast, stock, batches = random_case(seed, list(MODES)[seed // 3])
    for ids, labels in batches[:3]:
        np.testing.assert_allclose(fast.forward(ids), stock(ids), atol=1e-6)
        with tf.GradientTape() as tape:
            loss = LOSS(labels, fast.forward(ids, training=True))
        gradients = tape.gradient(loss, fast.trainable_weights)
        for ours, theirs in zip(gradients, stock_gradients(stock, ids, labels), strict=True):
            np.testing.assert_allclose(tf.convert_to_tensor(ours), theirs, atol=1e-6)


@pytest.mark.parametrize(("seed", "mode"), [*enumerate(MODES), (6, "multichannel")])
def test_weights_after_many_steps_equal_dense_adadelta(seed, mode):
    fast, stock, batches = random_case(seed, mode)
    before = fast.convolutions[0].kernel.numpy()
    fit(fast, batches * 3)
    train_stock(stock, batches * 3, adadelta)
    assert_same_weights(fast, stock)
    assert np.abs(fast.convolutions[0].kernel.numpy() - before).max() > 1e-2


def test_the_default_recipes_optimizer_equals_stock_adam_and_adadelta():
    fast, stock, batches = random_case(0, "multichannel")
    fast.compile(AdamWithRowAdadelta(1e-3, embedding_ratio=1000), LOSS)
    fit(fast, batches)
    train_stock(
        stock, batches, lambda v: adadelta(v) if v.name == "embeddings" else keras.optimizers.Adam()
    )
    assert_same_weights(fast, stock)


def test_row_adadelta_also_trains_the_stock_graph_under_xla():
    fast, stock, batches = random_case(0, "multichannel", dropout=0.0)
    batches = [(ids[:, :1], labels) for ids, labels in batches[:10]]  # one shape compiles once
    plain = keras.Model(fast.input, fast.output)
    plain.compile(fast.optimizer, LOSS, jit_compile=True)
    fit(plain, batches)
    train_stock(stock, batches, adadelta)
    assert_same_weights(fast, stock)


def test_another_optimizer_gets_dense_gradients():
    fast, stock, batches = random_case(1, "non-static")
    fast.compile("rmsprop", LOSS)
    fit(fast, batches)
    train_stock(stock, batches, lambda _: keras.optimizers.RMSprop())
    assert_same_weights(fast, stock)


@pytest.mark.parametrize("change", ["activation", "regularizer", "xla"])
def test_what_the_fast_step_cannot_honour_still_trains_correctly(change):
    fast, stock, batches = random_case(0, "multichannel", dropout=0.0)
    for model in (fast, stock):
        if change == "activation":
            model.convolutions[0].activation = tf.math.cos
        if change == "regularizer":
            model.embeddings[1].embeddings.regularizer = keras.regularizers.L2(0.01)
    if change == "xla":
        fast.compile(fast.optimizer, LOSS, jit_compile=True)
        batches = batches[:1] * 10
    fit(fast, batches)
    train_stock(stock, batches, adadelta)
    assert_same_weights(fast, stock)


def test_embedding_dropout_equals_the_stock_graph_under_the_same_mask():
    fast, stock, batches = random_case(0, "multichannel", embedding_dropout=0.5)
    for model in (fast, stock):  # a mask that both layouts can draw: it depends on the values
        model.get_layer("embedding_dropout").call = lambda x, training: 2 * tf.nn.relu(x)
    fit(fast, batches)
    train_stock(stock, batches, adadelta)
    assert_same_weights(fast, stock)


@pytest.mark.parametrize(("seed", "mode"), [*enumerate(MODES), (4, "multichannel")])
def test_fit_and_predict_never_fall_back_to_the_stock_layers(seed, mode, monkeypatch):
    model, _, batches = random_case(seed, mode)
    monkeypatch.setattr(keras.layers.Conv2D, "call", lambda *_: pytest.fail("a stock convolution"))
    before = model.convolutions[0].kernel.numpy()
    fit(model, batches)
    assert model.predict(batches[0][0], verbose=0).shape[0] == 6
    assert (model.convolutions[0].kernel.numpy() != before).any()
