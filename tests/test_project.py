"""The shape of the tree, and the examples."""

import ast
import graphlib
import subprocess
import sys
from concurrent import futures
from pathlib import Path

import grpc
import requests
import tensorflow as tf
import toy
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from kimcnn_tf import TextClassifier
from kimcnn_tf.config import CHOICES, resolve

ROOT = Path(__file__).parent.parent
# A part imports only from itself and the parts before it.
PARTS = """
    errors rules config progress startup compiled writing download hub
    text data vectors store runtime analysis
    distillation model serving training estimator experiments classifier vocabulary cli __main__
""".split()


def imports():
    graph = {}
    for path in (ROOT / "kimcnn_tf").rglob("[!_]*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        nodes = [n for n in ast.walk(ast.parse(path.read_bytes())) if isinstance(n, ast.ImportFrom)]
        names = {n.module for n in nodes} | {f"{n.module}.{a.name}" for n in nodes for a in n.names}
        graph[name] = names
    return {name: used & set(graph) for name, used in graph.items()}


def test_imports_run_one_way():
    graph = imports()
    assert "kimcnn_tf.model.fast" in graph["kimcnn_tf.model.network"]
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle
    for name, used in graph.items():
        for other in used:
            assert PARTS.index(other.split(".")[1]) <= PARTS.index(name.split(".")[1]), (
                name,
                other,
            )


def test_the_own_csv_example(hub, tmp_path):
    printed = toy.python(ROOT / "examples/own_csv.py", cwd=tmp_path).stdout
    assert float(printed.split()[1]) > 0.65
    assert "billing" in printed
    assert (tmp_path / "saved_models/support/1/saved_model.pb").is_file()


def test_the_keras_example(hub, tmp_path):
    printed = toy.python(ROOT / "examples/keras_fit.py", cwd=tmp_path).stdout
    assert float(printed.split()[-1]) > 0.65
    assert (tmp_path / "saved_models/support/1/saved_model.pb").is_file()


def test_the_grpc_client_speaks_the_servers_protocol(saved):
    served = tf.saved_model.load(str(saved))

    class StandIn(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            inputs = {key: tf.constant(tf.make_ndarray(v)) for key, v in request.inputs.items()}
            outputs = served.signatures[request.model_spec.signature_name](**inputs)
            protos = {key: tf.make_tensor_proto(value.numpy()) for key, value in outputs.items()}
            return predict_pb2.PredictResponse(outputs=protos)

    server = grpc.server(futures.ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(StandIn(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        printed = toy.python(ROOT / "examples/grpc_client.py", "--server", address, "a cat").stdout
    finally:
        server.stop(0)
    assert printed.startswith("pets")


def test_the_web_service(saved):
    command = [sys.executable, ROOT / "examples/web_service.py", saved, "127.0.0.1", "0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        requests.Session() as client,
    ):
        client.trust_env = False  # no proxy
        try:
            url = server.stdout.readline().strip()
            good, bad = (client.post(url, json=body, timeout=30) for body in (["a cat"], [7]))
        finally:
            server.kill()
    assert good.json()[0]["label"] == "pets"
    assert bad.status_code == 400 and "must be a string" in bad.json()["error"]


def test_the_light_install_has_the_bounds_of_the_full_one():
    light = (ROOT / "deploy/requirements-runtime.txt").read_text().splitlines()[1:]
    assert light and set(light) < set((ROOT / "setup.cfg").read_text().split())


def test_a_setting_with_a_help_is_a_flag_and_an_argument(kimcnn):
    flags, arguments = kimcnn("train", "--help").out, TextClassifier().get_params()
    for name, declared in CHOICES.items():
        assert f"--{name.replace('_', '-')}" in flags and arguments[name] is None
        assert declared.help in TextClassifier.__doc__
    assert resolve(max_norm=None).max_norm == 3 and resolve(max_norm="off").max_norm == "off"
    assert None not in vars(resolve()).values()
