"""The compiled runtime against the stock graph, and where it is used."""

import csv
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import toy

import kimcnn_tf
from kimcnn_tf.config import ACTIVATIONS, MAX_TOKENS, MODES, RECIPES
from kimcnn_tf.insight.explain import explain
from kimcnn_tf.model.weights import to_keras
from kimcnn_tf.runtime import table
from kimcnn_tf.runtime.predictor import Predictor

TEXTS = [*toy.corpus(40)[0], *toy.ODD]


@pytest.mark.parametrize(
    "options",
    [
        *({"mode": mode} for mode in MODES),
        *({"recipe": recipe} for recipe in RECIPES if recipe != "default"),
        *({"activation": name, "stride": 1 + i % 3} for i, name in enumerate(ACTIVATIONS)),
        {"multi_label": True, "tokenizer": "chars", "padding": "half", "stride": 2},
        {"encoder": "max", "hidden_layer": True},
        {"widths": (7,), "maps": 37},
    ],
    ids=str,
)
def test_it_equals_the_stock_graph_and_explains_its_logits(options, monkeypatch):
    model = toy.random_model(**options)
    exact, network = Predictor(model), to_keras(model)
    ids, scores = exact.encoder.padded(TEXTS), network.layers[-1]
    expected = network(ids).numpy()
    logits = keras.Model(network.input, scores.input)(ids).numpy() @ scores.kernel.numpy()
    logits = (logits + scores.bias.numpy()).max(axis=1)
    monkeypatch.setattr(table, "SMALL_BYTES", 0)
    rounded = Predictor(model)
    assert (exact.table.products.dtype, rounded.table.products.dtype) == (np.float32, np.int16)

    for predictor, tolerance in ((exact, 1e-5), (rounded, 1e-3)):
        np.testing.assert_allclose(predictor.probabilities(TEXTS), expected, atol=tolerance)
        results = list(explain(predictor, TEXTS))
        totals = [r.bias + sum(phrase.contribution for phrase in r.phrases) for r in results]
        np.testing.assert_allclose(totals, [r.logit for r in results], atol=1e-4)
        np.testing.assert_allclose(totals, logits, atol=10 * tolerance)


@pytest.mark.parametrize("options", [{"linear": True}, {"encoder": "mean"}], ids=str)
def test_the_longest_text_is_scored_and_explained(options):
    model = toy.random_model(whole_texts=True, **options)
    words = np.random.default_rng(0).choice(toy.FILLER, MAX_TOKENS + 500)
    text = " ".join([*words, "moon"])
    predictor = Predictor(model)
    expected = to_keras(model)(predictor.encoder.padded([text])).numpy()
    np.testing.assert_allclose(predictor.probabilities([text]), expected, atol=1e-4)
    (result,) = explain(predictor, [text])
    assert len(result.tokens) == MAX_TOKENS and result.tokens[-1] == "moon"
    total = result.bias + sum(phrase.contribution for phrase in result.phrases)
    assert total == pytest.approx(result.logit, abs=1e-3)


def test_a_token_that_is_read_as_its_shape_is_neither_corrected_nor_unknown():
    model = replace(toy.random_model(shapes=["<3 digits>"]), num_spelling_words=99)
    (result,) = explain(Predictor(model), ["mooon 123 1234"])
    assert result.tokens == ["mooon", "123", "1234"]
    assert (result.corrected, result.unknown) == ({"mooon": "moon"}, ["1234"])


def test_each_phrase_is_the_window_that_won():
    model = toy.random_model(widths=(3, 2), maps=1, activation="linear")
    predictor, network = Predictor(model), to_keras(model)
    text = "we saw some very old cat there like a moon"
    ids, winners = predictor.encoder.encode([text]), np.empty((1, 2, 1), np.int32)
    predictor.pool(ids, winners)
    for conv, start in zip(network.convolutions, winners.ravel(), strict=True):
        values = keras.Model(network.input, conv.output)(ids.values[None]).numpy().ravel()
        assert values.argmax() - (conv.kernel_size[0] - 1) == start


def test_int16_is_not_used_where_it_would_show(monkeypatch):
    monkeypatch.setattr(table, "SMALL_BYTES", 0)
    model = toy.random_model()
    steep = replace(model, weights=model.weights.with_scaled_logits(100))
    assert table.precompute_table(steep).products.dtype == np.float32


def test_neither_the_batch_nor_a_thread_changes_a_score(classifier):
    texts = toy.corpus(2000, seed=1)[0]
    alone = np.concatenate([classifier.predict_proba([text]) for text in texts])
    with ThreadPoolExecutor(4) as pool:
        for together in pool.map(classifier.predict_proba, [texts] * 8):
            np.testing.assert_array_equal(together, alone)


def test_using_a_model_needs_no_tensorflow_and_survives_a_fork(saved, data):
    script = """if True:
        import multiprocessing, pickle, sys
        from kimcnn_tf import TextClassifier
        from kimcnn_tf.cli.main import main

        model, data = sys.argv[1:]
        for command in ("predict", "cat"), ("explain", "cat"), ("neighbors", "cat"):
            assert main([command[0], model, command[1]]) == 0
        assert main(["evaluate", model, "--data", data]) == 0
        loaded = pickle.loads(pickle.dumps(TextClassifier.load(model)))
        for method in loaded.classify, loaded.explain, loaded.encode:
            method(["a cat"])

        def labels(text):
            return set(loaded.predict([text] * 2000))

        assert labels("a cat") == {"pets"}
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(labels, ["soup", "moon"]) == [{"Food"}, {"sky"}]
        assert not {"tensorflow", "keras"} & set(sys.modules)
    """
    toy.python("-c", script, saved, data)


def test_an_install_that_cannot_be_written_to(saved, tmp_path):
    # A file in place of each cache folder stops even root.
    package = Path(kimcnn_tf.__file__).parent
    shutil.copytree(package, tmp_path / "kimcnn_tf", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [path.parent for path in tmp_path.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    nowhere = str(tmp_path / "kimcnn_tf/__pycache__")
    environment = {**os.environ, "PYTHONPATH": "", "HOME": nowhere, "XDG_CACHE_HOME": nowhere}
    result = toy.python("-m", "kimcnn_tf", "predict", saved, "cat", cwd=tmp_path, env=environment)
    assert result.stdout.startswith("pets") and not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize(
    ("header", "row"), [("", "{}\n"), ("id,text\n", "1,{}\n"), ("", '{{"text": "{}"}}\n\n')]
)
def test_each_line_is_answered_as_it_arrives(saved, header, row):
    command = [sys.executable, "-m", "kimcnn_tf", "predict", saved, "--input", "-", "--json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with ThreadPoolExecutor(1) as reader, subprocess.Popen(command, **pipes) as process:
        try:
            process.stdin.write(header)
            for text, label in [("a cat", "pets"), ("the sun", "sky"), ("soup", "Food")]:
                process.stdin.write(row.format(text))
                answer = reader.submit(process.stdout.readline).result(timeout=100)
                assert json.loads(answer)["label"] == label
            process.stdin.close()
            assert process.wait(100) == 0
        finally:
            process.kill()


def test_reading_a_long_cell_leaves_pythons_csv_limit_alone(kimcnn, saved, tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "a.csv").write_text(f"id,text\n1,{'cat ' * limit}\n")
    assert kimcnn("predict", saved, "--input", tmp_path / "a.csv").out.startswith("pets")
    assert csv.field_size_limit() == limit == 131_072
