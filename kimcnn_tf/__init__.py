"""Kim's (2014) multichannel CNN for sentence classification.

The public names are:

- `TextClassifier` trains on raw texts and labels, predicts, saves and loads. Start here.
- `build_model` returns the network as a Keras model, for those who write their own training.
- `build_encoder` returns it up to its pooled features, for use inside another Keras model.
- `Vocabulary` gives such a model its embeddings and its word ids.
- `KimCNNError` is raised for bad input.

Everything in the submodules may change. docs/architecture.md describes them.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import is_keras_on_tensorflow, start_tensorflow

if TYPE_CHECKING:
    from kimcnn_tf.classifier import TextClassifier
    from kimcnn_tf.model.build import build_encoder, build_model
    from kimcnn_tf.vocabulary import Vocabulary

__all__ = ["KimCNNError", "TextClassifier", "Vocabulary", "build_encoder", "build_model"]
__version__ = "0.3.0"

# TensorFlow takes seconds to import, so these names are imported on first use.
_MODULE_OF_NAME = {
    "TextClassifier": "kimcnn_tf.classifier",
    "Vocabulary": "kimcnn_tf.vocabulary",
    "build_encoder": "kimcnn_tf.model.build",
    "build_model": "kimcnn_tf.model.build",
}


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used."""
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name != "TextClassifier":  # which can load and predict without TensorFlow
        start_tensorflow(purpose=name)
    module = importlib.import_module(_MODULE_OF_NAME[name])
    return getattr(module, name)


def _register_keras_classes(keras: ModuleType) -> None:
    """Import the model's classes, which registers them with Keras, if this Keras can run them."""
    if is_keras_on_tensorflow(keras):
        importlib.import_module("kimcnn_tf.model.build")
        importlib.import_module("kimcnn_tf.model.text_layer")


# keras.models.load_model needs our classes registered, whichever package is imported first. Keras
# does not import the modules that a saved file names, and importing Keras here would add seconds
# to every prediction. So register them as soon as anything else imports Keras.
wrapt.register_post_import_hook(_register_keras_classes, "keras")
