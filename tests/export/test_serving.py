"""The export, as a server sees it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import requests
import tensorflow as tf
import toy
import yaml
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2
from tensorflow_serving.config import model_server_config_pb2

from kimcnn_tf import TextClassifier
from kimcnn_tf.config import MODES, RECIPES
from kimcnn_tf.export.saved_model import save
from kimcnn_tf.model.weights import to_keras
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.store import folder
from kimcnn_tf.store.model import Version
from kimcnn_tf.store.versions import WARMUP
from kimcnn_tf.text.vocabulary import Encoder

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
TEXTS = [b"we saw the moon", b"Pizza!", b"a kitten", b"moon 123", *toy.ODD]

# Core TensorFlow kernels, all linked into the stock server. No Python callback, XLA or add-on.
ALLOWED_OPS = set(
    """
    AddN AddV2 All Any ArgMax Assert AssignVariableOp Cast ConcatV2 Const Cumsum DecodeRaw
    DenseBincount Elu EnsureShape Equal ExpandDims Fill FloorDiv FloorMod GatherV2 Greater
    GreaterEqual HashTableV2 Identity Less LessEqual Log LogicalAnd LogicalNot LogicalOr
    LookupTableFindV2 LookupTableImportV2 MatMul Max Maximum Minimum Mul NoOp NotEqual OnesLike
    Pack Pad ParseExampleV2 Placeholder PlaceholderWithDefault Prod Range ReadFile ReadVariableOp
    RealDiv Relu Reshape RightShift ScatterNd SegmentMax SegmentSum SelectV2 Shape Sigmoid Size
    Softmax SparseTensorDenseMatMul Sqrt Squeeze StatelessWhile StaticRegexReplace StridedSlice
    StringJoin StringLength StringLower StringSplit StringSplitV2 Sub Substr Sum Tanh
    TensorListConcatV2 TensorListReserve TensorListSetItem TensorScatterUpdate Tile Transpose
    UnicodeDecode UnicodeTranscode Unique UniqueWithCounts Unpack UnsortedSegmentJoin
    UnsortedSegmentMin UnsortedSegmentMax UnsortedSegmentSum VarHandleOp Where While
    """.split()
)


def meta_graph(version):
    content = (version / "saved_model.pb").read_bytes()
    return saved_model_pb2.SavedModel.FromString(content).meta_graphs[0]


def ops(version):
    """Return the name of every kind of operation in a version's graph and its functions."""
    graph = meta_graph(version).graph_def
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    return {node.op for node in nodes}


def example(*texts, name="text"):
    """Return texts as one feature of a serialized tf.Example."""
    record = tf.train.Example()
    record.features.feature[name].bytes_list.value.extend(texts)
    return record.SerializeToString()


@pytest.mark.parametrize(
    "options",
    [
        *({"mode": mode} for mode in MODES),
        *({"recipe": recipe} for recipe in RECIPES if recipe != "default"),
        {"multi_label": True, "tokenizer": "chars", "stride": 2, "activation": "tanh"},
        {"linear": True},
        {"whole_texts": True, "shapes": ["<3 digits>"]},
        {"whole_texts": True, "shapes": ["<3 digits>"], "tokenizer": "words"},
    ],
    ids=str,
)
def test_the_export_equals_the_stock_graph(tmp_path, options):
    model = toy.random_model(**options)
    thresholds = model.thresholds
    version = save(Version(model), tmp_path)
    served = tf.saved_model.load(str(version))
    answer = served.signatures["serving_default"](text=tf.constant(TEXTS))
    stock = to_keras(folder.load(version).model)
    rows = Encoder(model.tokenizer, model.vocabulary).rows(TEXTS)
    expected = np.concatenate([stock(np.append(ids, 0)[None]) for ids in rows])
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-5)
    assert answer["label"].numpy().tolist() == [[b"a", b"b", b"3"][i] for i in expected.argmax(1)]
    assert all(len(value) == len(TEXTS) for value in answer.values())
    if thresholds:
        np.testing.assert_array_equal(answer["selected"], expected >= thresholds)
    assert ops(version) <= ALLOWED_OPS


@pytest.mark.parametrize("quantize", [False, True])
@pytest.mark.parametrize("runtime", ["the server's loader", "the server's TensorFlow"])
def test_every_signature_in(runtime, quantize, classifier, tmp_path):
    if runtime == "the server's loader":
        if sys.platform != "linux":
            pytest.skip("the libraries have these names on Linux")
        command = [sys.executable, HERE / "server_loader.py"]
    else:
        if "KIMCNN_SERVER_PYTHON" not in os.environ:
            pytest.skip("KIMCNN_SERVER_PYTHON must name a Python with tensorflow-cpu 2.20")
        command = [os.environ["KIMCNN_SERVER_PYTHON"], HERE / "session_runner.py"]
    version = classifier.save(tmp_path / "copy[1] *?é", quantize)
    signatures = meta_graph(version).signature_def
    batches = {"serving_default": TEXTS, "classify": list(map(example, TEXTS)), "embed": TEXTS}
    batches["label"] = TEXTS
    asked = [
        {
            "input": next(iter(signatures[name].inputs.values())).name,
            "outputs": {key: info.name for key, info in signatures[name].outputs.items()},
            "values": [value.hex() for value in values],
        }
        for name, values in batches.items()
    ]
    (tmp_path / "asked.json").write_text(json.dumps(asked))
    printed = subprocess.check_output([*command, version, tmp_path / "asked.json"], timeout=300)
    predicted, classified, embedded, labelled = json.loads(printed)

    loaded = TextClassifier.load(version)
    expected = loaded.model_(loaded.encode(TEXTS)).numpy().ravel()
    np.testing.assert_allclose(predicted["probabilities"], expected, atol=1e-5)
    np.testing.assert_allclose(classified["scores"], expected, atol=1e-5)
    assert predicted["label"][:3] == ["sky", "Food", "pets"]
    assert predicted["classes"] == classified["classes"] == ["Food", "pets", "sky"] * len(TEXTS)
    assert predicted["confident"] == [True] * len(TEXTS)
    assert labelled == {key: predicted[key] for key in ("label", "score", "confident")}
    assert sorted(classified) == ["classes", "scores"]
    assert signatures["classify"].method_name == "tensorflow/serving/classify"
    vectors = np.reshape(embedded["vector"], (len(TEXTS), 16))
    sentence = keras.Model(loaded.model_.input, loaded.model_.get_layer("sentence").output)
    np.testing.assert_allclose(vectors, sentence(loaded.encode(TEXTS)), atol=1e-5)
    assert ops(version) <= ALLOWED_OPS


@pytest.mark.parametrize("has_threshold", [False, True])
def test_the_label_signature_gives_only_the_top_prediction(tmp_path, has_threshold):
    model = toy.random_model()
    texts = toy.corpus(20)[0]
    expected = to_keras(model)(model.encoder().padded(texts)).numpy()
    scores = expected.max(axis=1)
    threshold = float(scores.mean()) if has_threshold else 0
    version = save(Version(model).with_threshold(threshold), tmp_path)
    signatures = tf.saved_model.load(str(version)).signatures
    answer = signatures["label"](text=tf.constant(texts))
    assert sorted(answer) == ["confident", "label", "score"]
    assert answer["label"].numpy().tolist() == [[b"a", b"b", b"3"][i] for i in expected.argmax(1)]
    np.testing.assert_allclose(answer["score"], scores, atol=1e-5)
    np.testing.assert_array_equal(answer["confident"], scores >= threshold)
    assert answer["confident"].numpy().all() != has_threshold
    full_answer = signatures["serving_default"](text=tf.constant(texts))
    np.testing.assert_array_equal(full_answer["confident"], answer["confident"])


def test_an_example_without_one_text_does_not_fail_its_batch(saved):
    signatures = tf.saved_model.load(str(saved)).signatures
    examples = [
        b"",
        example(b"cat"),
        example(b"sun", name="body"),
        example(b"a", b"sun"),
        example(),
    ]
    texts = ["", "cat", "", "a\nsun", ""]
    for count in (len(texts), 1, 0):
        scores = signatures["classify"](inputs=tf.constant(examples[:count], tf.string))["scores"]
        expected = signatures["serving_default"](text=tf.constant(texts[:count], tf.string))
        np.testing.assert_allclose(scores, expected["probabilities"], atol=1e-6)


def test_an_odd_text_never_changes_its_batch(saved):
    served = tf.saved_model.load(str(saved))

    def scores(texts):
        answer = served.signatures["serving_default"](text=tf.constant(texts, tf.string))
        return answer["probabilities"].numpy()

    together = scores(TEXTS)
    assert np.isfinite(together).all()
    np.testing.assert_allclose(together, np.concatenate([scores([t]) for t in TEXTS]), atol=1e-6)
    assert scores([]).shape == (0, 3)


def test_the_warm_up_requests_are_answered(saved):
    served = tf.saved_model.load(str(saved))
    names = []
    for record in tf.data.TFRecordDataset(str(saved / WARMUP)).as_numpy_iterator():
        log = prediction_log_pb2.PredictionLog.FromString(record)
        request = getattr(log, log.WhichOneof("log_type")).request
        if log.HasField("predict_log"):
            inputs = {key: tf.make_ndarray(value) for key, value in request.inputs.items()}
        else:
            inputs = {
                "inputs": [e.SerializeToString() for e in request.input.example_list.examples]
            }
        names.append(request.model_spec.signature_name)
        answer = served.signatures[names[-1]](**{k: tf.constant(v) for k, v in inputs.items()})
        assert all(len(value) == 2 for value in answer.values())
    assert sorted(names) == sorted(served.signatures)


def test_the_deployment_files_agree():
    deploy = ROOT / "deploy"
    models = model_server_config_pb2.ModelServerConfig()
    (model,) = text_format.Parse(
        (deploy / "models.config").read_text(), models
    ).model_config_list.config
    service = yaml.safe_load((deploy / "compose.yaml").read_text())["services"]["serving"]
    deployment, _ = yaml.safe_load_all((deploy / "kubernetes.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert service["image"] == container["image"] == "tensorflow/serving:2.20.0"
    assert any(f":{model.base_path}:ro" in volume for volume in service["volumes"])
    assert container["readinessProbe"]["httpGet"]["path"] == f"/v1/models/{model.name}/metadata"
    assert deployment["spec"]["replicas"] > 1

    metrics_path = container["livenessProbe"]["httpGet"]["path"]
    assert f'path: "{metrics_path}"' in (deploy / "monitoring.config").read_text()
    assert service["command"] == container["args"]
    assert "--monitoring_config_file=/config/monitoring.config" in service["command"]
    assert service["healthcheck"]["test"]

    startup = container["startupProbe"]
    assert startup["httpGet"] == container["livenessProbe"]["httpGet"]
    seconds_to_load = startup["periodSeconds"] * startup["failureThreshold"]
    assert service["healthcheck"]["start_period"] == f"{seconds_to_load}s"


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="needs the server on PATH")
def test_a_live_server(saved):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        _, grpc = a.getsockname()
        _, rest = b.getsockname()
    flags = [f"--port={grpc}", f"--rest_api_port={rest}", f"--model_base_path={saved.parent}"]
    flags += ["--enable_batching", f"--batching_parameters_file={ROOT}/deploy/batching.config"]
    url = f"http://127.0.0.1:{rest}/v1/models/kimcnn"
    with subprocess.Popen(["tensorflow_model_server", "--model_name=kimcnn", *flags]) as server:
        try:
            for _ in range(120):
                time.sleep(0.5)
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", rest)) == 0:
                        break
            answer = requests.post(f"{url}:predict", json={"instances": ["a cat"]}, timeout=30)
            assert answer.json()["predictions"][0]["label"] == "pets"
            body = {"signature_name": "classify", "examples": [{"text": "a cat"}]}
            (pairs,) = requests.post(f"{url}:classify", json=body, timeout=30).json()["results"]
            assert max(pairs, key=lambda pair: pair[1])[0] == "pets"
            client = ROOT / "examples/grpc_client.py"
            assert "pets" in toy.python(client, "--server", f"127.0.0.1:{grpc}", "a cat").stdout
        finally:
            server.kill()


def test_a_large_request_is_answered_in_chunks_and_a_huge_one_is_refused(
    classifier, tmp_path, monkeypatch
):
    monkeypatch.setattr("kimcnn_tf.export.serving_graph.MAX_OUTPUT_BYTES", 120 * 5000)
    served = tf.saved_model.load(str(classifier.save(tmp_path))).signatures["serving_default"]
    texts = toy.corpus(5000, seed=8)[0]
    answer = served(text=tf.constant(texts))["probabilities"]
    np.testing.assert_allclose(answer, classifier.predict_proba(texts), atol=1e-3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="may hold 5,000 texts"):
        served(text=tf.constant([*texts, "one more"]))


@pytest.mark.parametrize(
    "options", [{}, {"stride": 3, "padding": "half"}, {"encoder": "mean"}], ids=str
)
def test_blocks_of_windows_may_end_anywhere(tmp_path, monkeypatch, options):
    monkeypatch.setattr("kimcnn_tf.export.serving_graph.BLOCK_WINDOWS", 7)
    model = toy.random_model(**options)
    texts = ["", *toy.corpus(20)[0], "", " ".join(toy.FILLER * 3)]
    served = tf.saved_model.load(str(save(Version(model), tmp_path)))
    answer = served.signatures["serving_default"](text=tf.constant(texts))
    expected = to_keras(model)(model.encoder().padded(texts))
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-5)


@pytest.mark.parametrize("tokenizer", ["unicode", "words"])
def test_a_word_in_the_middle_of_a_long_text_decides(tmp_path, tokenizer):
    model = toy.random_model(whole_texts=True, linear=True, tokenizer=tokenizer)
    filler = "the " * 10_000
    texts = [f"{filler}{word} {filler}" for word in ("the", "cat", "moon")]
    expected = to_keras(model)(model.encoder().padded(texts)).numpy()
    assert np.abs(expected[1:] - expected[0]).max(axis=1).min() > 0.01
    served = tf.saved_model.load(str(save(Version(model), tmp_path)))
    answer = served.signatures["serving_default"](text=tf.constant(texts))
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-5)
    np.testing.assert_allclose(Predictor(model).probabilities(texts), expected, atol=1e-5)
