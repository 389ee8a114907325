import gc
import os
import signal
import tempfile
from pathlib import Path

# Before TensorFlow is imported. Tests reach no host but loopback and the model hub.
os.environ.update(KIMCNN_NO_DOWNLOAD="1", NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3")
# The tests run in a process for each core, where idle BLAS threads would only spin.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
_CACHE = tempfile.TemporaryDirectory()
os.environ.update(XDG_CACHE_HOME=_CACHE.name, TFDS_DATA_DIR=_CACHE.name)
# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

import pytest  # noqa: E402
import toy  # noqa: E402

from kimcnn_tf.cli.main import main  # noqa: E402


@pytest.fixture(autouse=True, scope="module")
def _freeze_imports():
    """Keeps the libraries' objects out of the garbage collection that ends each training run."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def kimcnn(capsys):
    """Runs a command in this process, checks its status, and returns what it printed."""

    def run(*args, status=0):
        capsys.readouterr()
        try:
            actual = main(list(map(str, args)))
        except SystemExit as stop:
            actual = stop.code
        printed = capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return run


@pytest.fixture
def without_saved_model(monkeypatch):
    """Saves versions with an empty SavedModel, which takes a second less."""
    monkeypatch.setattr("kimcnn_tf.export.saved_model.write_saved_model", toy.write_empty_graph)


@pytest.fixture(scope="session")
def real_data():
    if not (Path(os.environ.get("KIMCNN_DATA_DIR", "")) / "rt-polarity.all").is_file():
        pytest.skip("needs the benchmark files in KIMCNN_DATA_DIR")
    return Path(os.environ["KIMCNN_DATA_DIR"])


@pytest.fixture(scope="session")
def hub():
    from kimcnn_tf.config import DEFAULT_VECTORS
    from kimcnn_tf.errors import UnavailableError
    from kimcnn_tf.pretrained.downloads import Repository

    try:
        Repository.open(DEFAULT_VECTORS)
    except UnavailableError:
        pytest.skip("needs the model hub")


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    return toy.write_vectors(tmp_path_factory.mktemp("vectors") / "toy.vec")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return toy.write_csv(tmp_path_factory.mktemp("data") / "toy.csv", *toy.corpus())


@pytest.fixture(scope="session")
def quick(data, vectors):
    """Flags for a run that learns the toy task in a second."""
    return ["--data", data, "--vectors", vectors, *toy.QUICK_FLAGS]


@pytest.fixture(scope="session")
def classifier(vectors):
    from kimcnn_tf import TextClassifier

    return TextClassifier(vectors=vectors, **toy.QUICK).fit(*toy.corpus())


@pytest.fixture(scope="session")
def saved(classifier, tmp_path_factory):
    """A version folder. Tests that change it take a copy."""
    return classifier.save(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def multi_label_corpus():
    """Pairs of toy texts, joined. Half of the pairs have one label, and half have two."""
    texts, labels = toy.corpus()
    partners = [*range(120), *range(1, 121)]
    joined_texts = [f"{texts[i]} {texts[j]}" for i, j in enumerate(partners)]
    label_sets = [sorted({labels[i], labels[j]}) for i, j in enumerate(partners)]
    return joined_texts, label_sets


@pytest.fixture(scope="session")
def multi_label_classifier(classifier, multi_label_corpus):
    from sklearn.base import clone

    return clone(classifier).fit(*multi_label_corpus)
