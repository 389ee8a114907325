"""The ONNX file, as onnxruntime sees it."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnx_runs
import pytest
import toy
from onnx import TensorProto
from onnx_runs import open_session, run

from kimcnn_tf import KimCNNError, TextClassifier
from kimcnn_tf.cli.main import main
from kimcnn_tf.config import MODES, TOKENIZERS, UNKNOWN
from kimcnn_tf.export.onnx_file import export_onnx
from kimcnn_tf.model.low_rank import small_model
from kimcnn_tf.model.weights import to_keras
from kimcnn_tf.store import folder
from kimcnn_tf.text.reading import SHAPE_WORDS
from kimcnn_tf.text.texts import to_bytes
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder

TEXTS = [b"we saw the moon", b"Pizza!", b"the mooon cat cat", b"moon 123", *toy.ODD]
PIECES = [
    *" '’.ntsNdé한中🙂iIıİịيب0179\0\u0345\u200d\u0307\u0323\u0301\u0640\u064e\u1161\ufdfa\ud800",
    *["n't", "'ll", "'ve", "is", "x" * 300, " " * 25],
]


def exported(model, tmp_path):
    export_onnx(model, tmp_path / "model.onnx")
    return open_session(tmp_path / "model.onnx")


def stock_probabilities(model, texts):
    stock = to_keras(model)
    return np.concatenate([stock(np.append(ids, 0)[None]) for ids in model.encoder().rows(texts)])


def random_texts(pieces, count=500):
    """The last character is never a zero, which would be padding."""
    rng = np.random.default_rng(0)
    picks = (rng.integers(len(pieces), size=rng.integers(25)) for _ in range(count))
    return [b"".join(to_bytes(pieces[i]) for i in row).rstrip(b"\0") for row in picks]


def assert_same_ids(texts, tokenizer, words=None):
    """Without `words`, every token gets an id of its own, so that any difference shows."""
    words = [*SPECIAL_WORDS, *(toy.count_words(texts, tokenizer) if words is None else words)]
    encoder = Encoder(tokenizer, words, num_spelling_words=len(words))
    ids, lengths = onnx_runs.encode(encoder, texts)
    expected = encoder.encode(texts)
    np.testing.assert_array_equal(lengths, np.diff(expected.bounds))
    np.testing.assert_array_equal(ids, expected.values)
    return [words[i] for i in ids]


@pytest.mark.parametrize(
    "options",
    [
        *({"mode": mode} for mode in MODES),
        {"multi_label": True, "stride": 2, "activation": "tanh", "linear": True},
        {"stride": 3, "padding": "half", "activation": "elu", "hidden_layer": True},
        {"encoder": "mean", "pooled_activation": "sigmoid"},
        {"encoder": "max"},
        {"whole_texts": True, "shapes": ["<3 digits>"], "linear": True},
    ],
    ids=str,
)
def test_the_file_equals_the_stock_graph(tmp_path, options):
    model = replace(toy.random_model(**options), num_spelling_words=15)
    [answer] = run(exported(model, tmp_path), TEXTS)
    np.testing.assert_allclose(answer, stock_probabilities(model, TEXTS), atol=1e-5)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


def test_an_odd_text_never_changes_its_batch(tmp_path):
    model = toy.random_model(linear=True, shapes=["<3 digits>"], whole_texts=True)
    session = exported(replace(model, num_spelling_words=15), tmp_path)
    texts = [b"cat\xc3", b"\xa9cat", "\u0301cat", *TEXTS]
    alone = [run(session, [text])[0] for text in texts]
    np.testing.assert_allclose(run(session, texts)[0], np.concatenate(alone), atol=1e-6)
    assert np.isfinite(alone).all()
    assert run(session, [])[0].shape == (0, 3)


def test_every_character_is_read_as_the_runtime_reads_it():
    every = [chr(code) for code in range(1, sys.maxunicode + 1)]
    texts = ["a".join(every[i : i + 64]) for i in range(0, len(every), 64)]
    assert SPECIAL_WORDS[UNKNOWN] not in assert_same_ids(texts, Tokenizer.new("unicode", 1000))


@pytest.mark.parametrize("keeps_end", [False, True])
@pytest.mark.parametrize("max_tokens", [1, 5, 1000])
def test_a_cut_may_fall_anywhere_in_valid_or_invalid_utf8(max_tokens, keeps_end):
    edges = b"a \x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xe2\xed\xef\xf0\xf4\xf5\xff"
    texts = random_texts(PIECES) + random_texts([bytes([byte]) for byte in edges], count=3000)
    tokenizer = replace(Tokenizer.new("unicode", max_tokens), keeps_end=keeps_end)
    assert {"n't", "'ll"} < set(assert_same_ids(texts, tokenizer))


def test_unknown_tokens_are_read_as_shapes_or_corrected():
    tokenizer = Tokenizer.new("unicode", 100)
    texts = ["405 pizza1 pziza piza pizzza pizka cat1 cafe zebra"]
    words = ["<3 digits>", "<1 digit, 4 letters>", "pizza", "cat", "café"]
    expected = [*words[:2], *["pizza"] * 4, "cat", "café", SPECIAL_WORDS[UNKNOWN]]
    assert assert_same_ids(texts, tokenizer, words) == expected
    texts = random_texts([*"abcé번19   ", "1234567", "ab" * 7], count=2000)
    frequent = [word for word, _ in toy.count_words(texts, tokenizer).most_common(300)]
    assert_same_ids(texts, tokenizer, [*frequent, *SHAPE_WORDS])
    assert assert_same_ids(["cat", ""], tokenizer, []) == [SPECIAL_WORDS[UNKNOWN]]


@pytest.mark.parametrize("name", ["format_2", "format_3"])
def test_a_released_model_keeps_its_answers(tmp_path, name):
    released = toy.ROOT / "tests" / name
    expected = json.loads((released / "expected.json").read_text())
    session = exported(folder.load(released).model, tmp_path)
    [answer] = run(session, expected["texts"])
    np.testing.assert_allclose(answer, expected["probabilities"], atol=1e-5)


def test_the_metadata_has_the_classes_and_any_thresholds(tmp_path):
    def metadata(model):
        stored = exported(model, tmp_path).get_modelmeta().custom_metadata_map
        return {key: json.loads(value) for key, value in stored.items()}

    classes = {"classes": ["a", "b", 3]}
    abstaining = replace(toy.random_model(), abstain_threshold=0.75)
    assert metadata(abstaining) == classes | {"abstain_threshold": 0.75}
    thresholds = np.float32([0.2, 0.5, 0.8]).tolist()
    assert metadata(toy.random_model(multi_label=True)) == classes | {"thresholds": thresholds}


@pytest.fixture(params=[False, True], ids=["single-label", "multi-label"])
def at_thresholds(request, tmp_path):
    """A file with thresholds, scores at and beside each of them, and Python's decisions."""
    model = replace(toy.random_model(multi_label=request.param), abstain_threshold=0.7)
    edges = np.float32([0.2, 0.5, 0.7, 0.8])  # in float32, 0.7 is rounded down
    values = [*np.nextafter(edges, 0), *edges, *np.nextafter(edges, 1)]
    scores = np.concatenate([np.eye(3, dtype="f4") * value for value in values])
    return exported(model, tmp_path), scores, toy.predictions_from(model, scores)


def test_the_manuals_client_decides_as_python_does(at_thresholds, monkeypatch):
    session, scores, expected = at_thresholds
    session.run = lambda *_: [scores]
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda path: session)
    [client] = re.findall(r"```python\n(.*?)```", (toy.ROOT / "docs/onnx.md").read_text(), re.S)
    printed = []
    exec(client, {"print": printed.append})
    assert printed == [each.label if each.labels is None else each.labels for each in expected]


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_the_node_example_decides_as_python_does(at_thresholds):
    session, scores, expected = at_thresholds
    stored = session.get_modelmeta().custom_metadata_map
    metadata = json.dumps({key: json.loads(value) for key, value in stored.items()})
    example = (toy.ROOT / "examples/classify.mjs").read_text()
    [decide] = re.findall(r"^function decide.*?^}", example, re.S | re.M)
    results = f"{scores.tolist()}.map((row) => decide(Float32Array.from(row), {metadata}))"
    script = f"{decide}; console.log(JSON.stringify({results}))"
    printed = subprocess.check_output(["node", "-e", script], timeout=60)
    assert json.loads(printed) == [each.as_json() for each in expected]


@pytest.mark.parametrize("name", TOKENIZERS[1:])
def test_a_regular_expression_tokenizer_is_refused(tmp_path, name):
    with pytest.raises(KimCNNError, match=f'got "{name}".*--tokenizer unicode'):
        export_onnx(toy.random_model(tokenizer=name), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_refusal_leaves_the_old_file(classifier, tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    path.write_text("old")
    monkeypatch.setattr("kimcnn_tf.export.onnx_file.MAX_WEIGHT_BYTES", 1000)
    with pytest.raises(KimCNNError, match="--small or --quantize"):
        export_onnx(toy.random_model(), path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(KimCNNError, match="pip install onnx"):
        classifier.export_onnx(path)
    assert path.read_text() == "old"


def test_the_command_writes_a_small_file_and_no_version(saved, tmp_path):
    path = tmp_path / "small.onnx"
    versions = sorted(saved.parent.iterdir())
    assert main(["export", str(saved), "--small", "--threshold", "0.6", "--onnx", str(path)]) == 0
    assert sorted(saved.parent.iterdir()) == versions
    session = open_session(path)
    stored = session.get_modelmeta().custom_metadata_map["abstain_threshold"]
    assert float(stored) == pytest.approx(0.6)
    assert TensorProto.INT8 in {each.data_type for each in onnx.load(path).graph.initializer}
    small = small_model(folder.load(saved).model)
    np.testing.assert_allclose(run(session, TEXTS)[0], stock_probabilities(small, TEXTS), atol=1e-3)

    TextClassifier.load(saved).export_onnx(tmp_path / "same.onnx", threshold=0.6, small=True)
    assert (tmp_path / "same.onnx").read_bytes() == path.read_bytes()
