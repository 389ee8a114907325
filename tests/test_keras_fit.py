"""A script's own `fit`: the recipe, the finished classifier, the layer and the encoder."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import toy
from tensorflow.core.protobuf import saved_model_pb2

from kimcnn_tf import KimCNNError, TextClassifier, Vocabulary, build_encoder, build_model
from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.store import folder

TEXTS = ["a cat", "", "some PIZA there", "a kitten 5551234567", "the moon " * 700]
SMALL = {"maps": 4, "widths": (1, 3), "seed": 0}


@pytest.fixture(scope="module")
def vocabulary(vectors):
    return Vocabulary(toy.corpus()[0], vectors=vectors)


def numbered(rows):
    texts, labels = rows
    return texts, np.unique(labels, return_inverse=True)[1]


def in_the_servers_loader(export, inputs, tmp_path):
    """Return the first output of an export's default signature, which takes one string input."""
    saved_model = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes())
    assert b"PyFunc" not in saved_model.SerializeToString()
    signature = saved_model.meta_graphs[0].signature_def["serving_default"]
    asked = {
        "input": next(iter(signature.inputs.values())).name,
        "outputs": {"result": next(iter(signature.outputs.values())).name},
        "values": [text.encode().hex() for text in inputs],
    }
    (tmp_path / "asked.json").write_text(json.dumps([asked]))
    command = [sys.executable, toy.ROOT / "tests/export/server_loader.py", export]
    return json.loads(subprocess.check_output([*command, tmp_path / "asked.json"]))[0]["result"]


def test_the_recipe_is_the_commands(vocabulary, classifier):
    model = build_model(vocabulary.embeddings, 3, recipe="default")
    assert (model.architecture.widths, model.architecture.dropout) == ((1, 2, 3), 0.4)
    assert type(model.optimizer).__name__ == "AdamWithRowAdadelta"
    probabilities = np.array([[0.7, 0.2, 0.1]], "f4")
    expected = keras.losses.CategoricalCrossentropy(label_smoothing=0.1)(
        np.eye(3)[:1], probabilities
    )
    assert float(model.loss(np.array([0]), probabilities)) == pytest.approx(float(expected))
    with pytest.raises(tf.errors.InvalidArgumentError, match="from 0 to 2"):
        model.loss(np.array([3]), probabilities)
    kims = build_model(vocabulary.embeddings, 3)
    assert (kims.architecture.widths, kims.word_dropout) == ((3, 4, 5), 0)


def test_fit_drops_words_and_keeps_the_average(vocabulary):
    seen = []
    at_epoch_ends = []

    class Watch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            seen.append(self.model.convolutions[0].kernel.numpy())

        def on_epoch_end(self, epoch, logs):
            at_epoch_ends.append(self.model.convolutions[0].kernel.numpy())

    def fit(average_epochs, callbacks):
        model = build_model(vocabulary.embeddings, 3, recipe="default", **SMALL)
        model.average_epochs = average_epochs
        model.fit(ids, labels, 40, 2, 0, callbacks, shuffle=False, validation_data=(ids, labels))
        return model

    texts, labels = numbered(toy.corpus(320))
    ids = vocabulary.encode(texts)
    assert UNKNOWN not in ids
    model = fit(1.0, [Watch()])
    assert model.embeddings[1].embeddings.numpy()[UNKNOWN].any()
    # One chunk of 8 steps makes an epoch, and the averaging does not disturb the steps.
    expected = (seen[7] / np.e + seen[15]) / (1 / np.e + 1)
    np.testing.assert_allclose(at_epoch_ends[1], expected, atol=1e-6)
    np.testing.assert_array_equal(model.convolutions[0].kernel.numpy(), at_epoch_ends[1])
    np.testing.assert_allclose(fit("off", []).convolutions[0].kernel.numpy(), seen[15], atol=1e-6)


def test_a_script_gets_the_branch_the_calibration_and_the_record(vocabulary, kimcnn, tmp_path):
    train = toy.corpus()
    dev = [f"{text} there" * 2 for text in toy.corpus(90, seed=1)[0]], toy.corpus(90, seed=1)[1]
    texts, labels = numbered(train)
    model = build_model(vocabulary.embeddings, 3, recipe="default", **SMALL)
    model.fit(vocabulary.encode(texts), labels, verbose=0)
    bare = vocabulary.classifier(model, list(toy.CUES))
    finished = vocabulary.classifier(model, list(toy.CUES), train=train, dev=dev)
    new_rows = toy.corpus(200, seed=2)
    assert bare.predict_proba(new_rows[0]).max(axis=1).mean() < 0.5
    assert finished.predict_proba(new_rows[0]).max(axis=1).mean() > 0.8
    assert finished.score(*new_rows) > 0.97
    record = json.loads(kimcnn("info", finished.save(tmp_path), "--json").out)
    assert (record["linear"]["used"], record["calibrated"]) == (True, True)
    assert record["scores"]["split"] == "dev"
    assert (tmp_path / "reports/1.html").is_file()
    assert len(folder.load(tmp_path).model.trained_on) > 300

    assert vocabulary.classifier(model, list(toy.CUES), train=train).model_.linear
    assert vocabulary.classifier(model, list(toy.CUES), dev=dev)._version.model.temperature < 1
    with pytest.raises(KimCNNError, match="not their numbers"):
        vocabulary.classifier(model, list(toy.CUES), train=(texts, labels))
    with pytest.raises(KimCNNError, match="must have none.*`model_`"):
        vocabulary.classifier(finished.model_, list(toy.CUES), dev=dev)


@pytest.mark.parametrize("tokenizer", ["unicode", "words"])
def test_the_layer_gives_the_ids_of_encode(vectors, tokenizer, tmp_path):
    vocabulary = Vocabulary(toy.corpus()[0], vectors=vectors, tokenizer=tokenizer)
    layer = vocabulary.layer()
    expected = vocabulary.encode(TEXTS)
    rows = tf.data.Dataset.from_tensor_slices(TEXTS)
    for batches in (rows.batch(9).map(layer), rows.map(layer).padded_batch(9)):
        np.testing.assert_array_equal(next(iter(batches)), expected)
    assert layer([""]).numpy().tolist() == [[0]]
    text = keras.Input((), dtype="string")
    keras.Model(text, layer(text)).save(tmp_path / "layer.keras")
    loaded = keras.models.load_model(tmp_path / "layer.keras")
    np.testing.assert_array_equal(loaded(tf.constant(TEXTS)), expected)


def test_encode_names_the_layer_where_only_that_works(vocabulary):
    with pytest.raises(KimCNNError, match="vocabulary.layer"):
        vocabulary.encode(keras.Input((), dtype="string"))
    with pytest.raises(Exception, match="vocabulary.layer"):  # AutoGraph may change its type
        tf.data.Dataset.from_tensor_slices(TEXTS).batch(2).map(vocabulary.encode)


@pytest.mark.parametrize("options", [{}, {"mode": "non-static", "embedding_dropout": 0.0}])
def test_the_encoders_fast_path_and_gradients_equal_the_stock_layers(vocabulary, options):
    encoder = build_encoder(vocabulary.embeddings, **SMALL, **options)
    trained = encoder.get_layer("trained").embeddings
    assert len(trained.numpy()) < len(vocabulary.words)
    trained.assign(trained * 1.5)
    ids = vocabulary.encode(TEXTS[:4])

    def features_and_gradients(fast_path):
        encoder.fast_path = fast_path

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                features = encoder(tf.constant(ids), training=True)
                loss = tf.reduce_sum(tf.sin(features))
            return [
                features,
                *map(tf.convert_to_tensor, tape.gradient(loss, encoder.trainable_weights)),
            ]

        ops = {op.type for op in step.get_concrete_function().graph.get_operations()}
        assert ("Conv2D" in ops) != fast_path
        return step()

    for fast, stock in zip(*map(features_and_gradients, (True, False)), strict=True):
        np.testing.assert_allclose(fast, stock, atol=1e-6)


@pytest.mark.parametrize("mode", ["multichannel", "non-static"])
def test_the_encoder_refuses_an_id_beyond_its_words(vocabulary, mode):
    encoder = build_encoder(vocabulary.embeddings, mode, **SMALL)
    for training in (False, True):
        with pytest.raises(tf.errors.InvalidArgumentError):
            encoder(tf.constant([[2, len(vocabulary.words)]]), training=training)


def test_a_model_around_the_encoder_learns_and_is_served(vocabulary, tmp_path):
    text = keras.Input((), dtype="string", name="text")
    amount = keras.Input((1,), name="amount")
    features = build_encoder(vocabulary.embeddings, **SMALL)(vocabulary.layer()(text))
    topic = keras.layers.Dense(3, activation="softmax")(keras.layers.Dropout(0.1)(features))
    cost = keras.layers.Dense(1)(keras.layers.Concatenate()([features, amount]))
    model = keras.Model([text, amount], [topic, cost])
    model.compile(keras.optimizers.Adam(0.03), ["sparse_categorical_crossentropy", "mse"])
    texts, labels = numbered(toy.corpus())
    amounts = np.random.default_rng(0).normal(size=(len(texts), 1)).astype("f4")
    rows = tf.data.Dataset.from_tensor_slices(
        ((texts, amounts), (labels, amounts + labels[:, None]))
    )
    history = model.fit(rows.batch(20), epochs=8, verbose=0, shuffle=False)
    assert history.history["loss"][-1] < 0.3

    inputs = [tf.constant(TEXTS), tf.ones((len(TEXTS), 1))]
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(inputs)[1], model(inputs)[1], atol=1e-6)
    loaded.export(tmp_path / "both", verbose=False)
    served = tf.saved_model.load(str(tmp_path / "both"))
    np.testing.assert_allclose(served.serve(inputs)[1], model(inputs)[1], atol=1e-5)
    if sys.platform == "linux":
        keras.Model(text, topic).export(tmp_path / "1", verbose=False)
        result = in_the_servers_loader(tmp_path / "1", TEXTS, tmp_path)
        np.testing.assert_allclose(result, np.ravel(model(inputs)[0]), atol=1e-5)


def test_a_plain_export(vocabulary, tmp_path):
    model = build_model(vocabulary.embeddings, 3, recipe="default", **SMALL)
    ids = vocabulary.encode(TEXTS)
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(served.serve(ids), model(ids), atol=1e-6)


@pytest.mark.parametrize("mode", ["multichannel", "non-static"])
def test_training_only_the_texts_words_gives_the_model_that_training_all_does(vocabulary, mode):
    texts, labels = numbered(toy.corpus(40))
    scores = []
    sizes = []
    for embeddings in (vocabulary.embeddings, np.array(vocabulary.embeddings)):
        model = build_model(embeddings, 3, mode, **SMALL)
        model.compile(keras.optimizers.Adam(0.01), model.loss)
        model.fit(vocabulary.encode(texts), labels, 8, shuffle=False, verbose=0)
        sizes.append(len(model.trainable_weights[0].numpy()))
        scores.append(vocabulary.classifier(model, list("abc")).predict_proba(vocabulary.words))
    assert sizes == [len(vocabulary.words) - len(toy.UNSEEN), len(vocabulary.words)]
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_a_vocabulary_is_saved_as_data(vocabulary, tmp_path):
    loaded = Vocabulary.load(vocabulary.save(tmp_path / "words"))
    assert loaded.words == vocabulary.words
    np.testing.assert_array_equal(loaded.embeddings, vocabulary.embeddings)
    np.testing.assert_array_equal(loaded.encode(TEXTS), vocabulary.encode(TEXTS))
    assert isinstance(loaded.embeddings.mean(), np.floating)
    loaded.classifier(build_model(vocabulary.embeddings, **SMALL), ["a", "b"])

    words = tmp_path / "words/words.json"
    words.write_text(words.read_text().replace('"cat"', '"cut"'))
    for path in (tmp_path / "words", tmp_path):
        with pytest.raises(KimCNNError, match="not a kimcnn vocabulary"):
            Vocabulary.load(path)


@pytest.mark.parametrize(("mode", "as_array"), [("rand", np.asanyarray), ("non-static", np.array)])
def test_another_vocabulary_of_the_same_size_is_refused(
    vocabulary, vectors, mode, as_array, tmp_path
):
    other = Vocabulary(["pasta kitten sun moon cat dog " * 9, *toy.corpus(20)[0]], vectors=vectors)
    assert len(other.words) == len(vocabulary.words)
    build_model(as_array(vocabulary.embeddings), mode=mode, **SMALL).save(tmp_path / "a.keras")
    model = keras.models.load_model(tmp_path / "a.keras")
    vocabulary.classifier(model, ["a", "b"])
    with pytest.raises(KimCNNError, match="other words"):
        other.classifier(model, ["a", "b"])


def test_a_keras_file_keeps_what_was_changed_on_a_layer(vocabulary, tmp_path):
    model = build_model(vocabulary.embeddings, recipe="default", **SMALL)
    model.get_layer("dropout").rate = 0.25
    model.get_layer("conv_1").kernel.regularizer = keras.regularizers.L2(0.5)
    model.get_layer("conv_1").bias.trainable = False
    model.get_layer("conv_3").activity_regularizer = keras.regularizers.L1(0.1)
    model.get_layer("conv_3").activation = keras.activations.gelu
    model.get_layer("scores").kernel.constraint = None
    model.get_layer("trained").enable_lora(2)
    model.compile("sgd", model.loss)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.get_layer("dropout").rate == 0.25
    assert loaded.get_layer("scores").kernel.constraint is None
    assert [w.name for w in loaded.trainable_weights] == [w.name for w in model.trainable_weights]
    assert (loaded.word_dropout, loaded.average_epochs) == (0.1, 1.0)
    rows = vocabulary.encode(TEXTS[:4]), np.array([0, 1, 0, 1])
    losses = [each.evaluate(*rows, verbose=0, return_dict=True)["loss"] for each in (model, loaded)]
    assert losses[1] == pytest.approx(losses[0])


def test_embed_gives_the_signatures_vectors(saved):
    served = tf.saved_model.load(str(saved)).signatures["embed"](text=tf.constant(TEXTS))
    classifier = TextClassifier.load(saved)
    np.testing.assert_allclose(classifier.embed(TEXTS), served["vector"], atol=1e-4)
    assert classifier.embed([]).shape == (0, 16)
