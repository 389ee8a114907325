"""The shape of the tree, and the examples."""

import ast
import graphlib
import importlib.util
from concurrent import futures
from pathlib import Path

import grpc
import tensorflow as tf
import toy
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

ROOT = Path(__file__).parent.parent
PACKAGE = "kimcnn_tf"
# A layer imports only from itself and the layers before it. `__init__` is the package's own file,
# which gathers the public names.
LAYERS = """
    errors config progress compiled writing
    text pretrained data store runtime files insight scoring export
    teachers model training paper
    classifier vocabulary spark __init__ cli __main__
""".split()


def imported_names(path, package):
    """Yield the absolute name of everything that a file in `package` imports."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def import_graph(root):
    """Return, for each module of the package under `root`, the package's modules that it uses."""
    imported = {}
    for path in (root / PACKAGE).rglob("*.py"):
        package = ".".join(path.parent.relative_to(root).parts)
        module = f"{package}.{path.stem}".removesuffix(".__init__")
        # Any layer may read the version, which the package sets before it loads any of them.
        imported[module] = set(imported_names(path, package)) - {f"{PACKAGE}.__version__"}

    def module_of(name):
        while name and name not in imported:
            name = name.rpartition(".")[0]
        return name

    return {module: set(map(module_of, names)) - {""} for module, names in imported.items()}


def layer_number(module):
    if module == PACKAGE:
        return LAYERS.index("__init__")
    return LAYERS.index(module.split(".")[1])


def upward_imports(graph):
    """Return each pair of a module and a module of a later layer that it imports."""
    return [
        (module, used)
        for module in graph
        for used in graph[module]
        if layer_number(used) > layer_number(module)
    ]


def test_imports_run_one_way():
    graph = import_graph(ROOT)
    assert "kimcnn_tf.errors" in graph["kimcnn_tf"]
    assert upward_imports(graph) == []
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle


def test_the_own_csv_example(hub, tmp_path):
    printed = toy.python(ROOT / "examples/own_csv.py", cwd=tmp_path).stdout
    assert float(printed.split()[1]) > 0.65
    assert "billing" in printed
    assert (tmp_path / "saved_models/support/1/saved_model.pb").is_file()


def test_the_keras_example(hub, tmp_path):
    printed = toy.python(ROOT / "examples/keras_fit.py", cwd=tmp_path).stdout
    assert float(printed.split()[-1]) > 0.65
    assert (tmp_path / "saved_models/support/1/saved_model.pb").is_file()


def test_the_grpc_client_speaks_the_servers_protocol(classifier, tmp_path):
    served = tf.saved_model.load(str(classifier.save(tmp_path, threshold=0.7)))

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
        client = ROOT / "examples/grpc_client.py"
        printed = toy.python(client, "--server", address, "a cat", "").stdout
    finally:
        server.stop(0)
    assert [line.split()[0] for line in printed.splitlines()] == ["pets", "?"]


def test_the_light_install_has_the_bounds_of_the_full_one():
    light = (ROOT / "deploy/requirements-runtime.txt").read_text().splitlines()[1:]
    assert light and set(light) < set((ROOT / "setup.cfg").read_text().split())
