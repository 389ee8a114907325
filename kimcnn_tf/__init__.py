"""Kim's (2014) multichannel CNN for sentence classification."""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.startup import start_tensorflow

if TYPE_CHECKING:
    from kimcnn_tf.classifier import TextClassifier
    from kimcnn_tf.model.network import build_model
    from kimcnn_tf.vocabulary import Vocabulary

__all__ = ["KimCNNError", "TextClassifier", "Vocabulary", "build_model"]
__version__ = "0.1.0"

# TensorFlow takes seconds to import, so these load on first use.
_LAZY = {
    "TextClassifier": "kimcnn_tf.classifier",
    "Vocabulary": "kimcnn_tf.vocabulary",
    "build_model": "kimcnn_tf.model.network",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name != "TextClassifier":
        start_tensorflow(name)
    return getattr(importlib.import_module(_LAZY[name]), name)


# keras.models.load_model needs our classes registered, whichever package is imported first. Keras
# imports no module that a file names, and importing it here would cost every prediction seconds.
wrapt.register_post_import_hook(lambda _: importlib.import_module(_LAZY["build_model"]), "keras")
