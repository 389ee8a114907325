"""Importing the package beside whatever else a user has installed."""

import inspect
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import toy

from kimcnn_tf import TextClassifier
from kimcnn_tf.errors import UnavailableError
from kimcnn_tf.progress import start_tensorflow

MODEL = Path(__file__).parent / "format_2"
KERAS_ON_JAX = """
from types import SimpleNamespace
__version__ = "3.13.2"
config = backend = SimpleNamespace(backend=lambda: "jax")
"""
OLD_SCIKIT_LEARN = "import sklearn.base, sklearn.utils; del sklearn.utils.Tags"


def test_another_keras_and_an_older_scikit_learn_can_be_used_beside_it(tmp_path):
    (tmp_path / "keras.py").write_text(KERAS_ON_JAX)
    script = f"""{OLD_SCIKIT_LEARN}
import sys, kimcnn_tf, keras
classifier = kimcnn_tf.TextClassifier.load(sys.argv[1])
print(classifier.predict(["a cat"]), "tensorflow" in sys.modules)
"""
    assert toy.python("-c", script, MODEL, cwd=tmp_path).stdout.split() == ["['pets']", "False"]


def test_training_on_another_backend_is_one_clear_error(monkeypatch):
    on_jax = SimpleNamespace(backend=lambda: "jax")
    keras = SimpleNamespace(__version__="3.13.2", config=on_jax, backend=on_jax)
    monkeypatch.setitem(sys.modules, "keras", keras)
    with pytest.raises(UnavailableError, match="got Keras 3.13.2 on jax.*KERAS_BACKEND=tensorflow"):
        start_tensorflow()
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    with pytest.raises(UnavailableError, match="got KERAS_BACKEND=torch"):
        start_tensorflow()


def test_showing_a_classifier_in_a_notebook_builds_no_keras_model(monkeypatch):
    classifier = TextClassifier.load(MODEL)
    monkeypatch.setattr("kimcnn_tf.classifier.start_tensorflow", pytest.fail)
    assert "TextClassifier" in classifier._repr_html_()
    assert "classes_" in dict(inspect.getmembers(classifier))
