"""Importing TensorFlow quietly, and reporting plainly when the memory runs out.

Using a saved model needs no TensorFlow, so code that does need it calls `start_tensorflow` first.
"""

import contextlib
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from kimcnn_tf.errors import UnavailableError

_BACKEND = "tensorflow"  # the only one of Keras's that the fast training step runs on
_SILENT_LOG_LEVEL = "3"  # the TF_CPP_MIN_LOG_LEVEL that hides all but fatal messages
_STDERR = 2  # the file descriptor of standard error
# Python, TensorFlow, C++, the system and `threading` each report a lack of memory in their own way.
_OUT_OF_MEMORY_SIGNS = (
    "MemoryError",
    "ResourceExhausted",
    "bad_alloc",
    "allocate memory",
    "start new thread",
)


def require_package(module: str, purpose: str) -> None:
    """Raise `UnavailableError`, which starts with `purpose`, if a package is not installed."""
    if importlib.util.find_spec(module) is None:
        name = module.replace("_", "-")
        raise UnavailableError(f"{purpose} needs {name}. Install it: pip install {name}")


def start_tensorflow(purpose: str = "Training") -> None:
    """Import TensorFlow with its log messages hidden, and make sure that Keras will run on it.

    If the user has set TF_CPP_MIN_LOG_LEVEL to see them, only check that TensorFlow is installed.

    Args:
        purpose: What needs TensorFlow. It is the first word of the error.

    Raises:
        UnavailableError: If TensorFlow is not installed, or Keras is set to another backend.
    """
    is_imported = "tensorflow" in sys.modules
    if not is_imported and importlib.util.find_spec("tensorflow") is None:
        raise UnavailableError(
            f"{purpose} needs TensorFlow, which is not installed. "
            "For the full install, run `pip install .` in the project's folder."
        )
    _require_tensorflow_backend(purpose)
    if is_imported:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", _SILENT_LOG_LEVEL)
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] != _SILENT_LOG_LEVEL:
        return
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # TensorFlow's libraries print as they load, before they read the log level.
    with discarding_stderr():
        import tensorflow  # noqa: F401
    for name in ("tensorflow", "absl", "gensim"):
        logging.getLogger(name).setLevel(logging.ERROR)


def is_keras_on_tensorflow(keras: ModuleType) -> bool:
    """Return whether an imported Keras is version 3 or later, with TensorFlow as its backend."""
    backend = getattr(getattr(keras, "config", None), "backend", None)  # Keras 2 lacks this
    return backend is not None and backend() == _BACKEND


def _require_tensorflow_backend(purpose: str) -> None:
    """Refuse another backend that the user has chosen. Without such a choice, choose ours."""
    if "keras" in sys.modules:
        keras = sys.modules["keras"]
        if is_keras_on_tensorflow(keras):
            return
        found = f"Keras {keras.__version__} on {keras.backend.backend()}"
    else:
        # The variable overrides ~/.keras/keras.json, which may name a backend for other work.
        if not os.environ.get("KERAS_BACKEND"):
            os.environ["KERAS_BACKEND"] = _BACKEND
        if os.environ["KERAS_BACKEND"] == _BACKEND:
            return
        found = f"KERAS_BACKEND={os.environ['KERAS_BACKEND']}"
    raise UnavailableError(
        f"{purpose} needs Keras 3 on TensorFlow; got {found}. Start a new process with "
        "KERAS_BACKEND=tensorflow. Predicting with a saved model works with any backend."
    )


@contextlib.contextmanager
def discarding_stderr() -> Iterator[None]:
    """Discard what is written to standard error in the block, even by native code."""
    original = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), _STDERR)
            yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)


@contextlib.contextmanager
def plain_memory_errors(has_settings: bool = True) -> Iterator[None]:
    """Turn any library's out-of-memory error in the block into a MemoryError that gives advice.

    The advice names the settings of training only if the command `has_settings`.
    """
    try:
        yield
    except Exception as error:
        description = f"{type(error).__name__} {error}"
        if not any(sign in description for sign in _OUT_OF_MEMORY_SIGNS):
            raise
        if not has_settings:
            raise MemoryError("The memory ran out. Close other programs.") from None
        raise MemoryError(
            "The memory ran out. Lower --max-words, --maps, --max-tokens or --batch-size, "
            "or close other programs."
        ) from None
