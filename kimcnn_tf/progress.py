"""What a process shows on standard error: our progress, and none of TensorFlow's log.

Using a saved model needs no TensorFlow, so code that does need it calls `start_tensorflow` first.
"""

import contextlib
import importlib.util
import logging
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from kimcnn_tf.errors import UnavailableError

# Control characters, line separators and the marks that change the direction of text.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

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


def printable(value: object) -> str:
    """Return the value as text, with a space for each character that could control a terminal."""
    return _CONTROL_CHARACTERS.sub(" ", str(value))


class _PrintableLogger(logging.LoggerAdapter):
    """A logger that passes each line of a message through `printable`."""

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        if not self.isEnabledFor(level):
            return
        message = str(msg)
        if args:
            message = message % args
        lines = [printable(line) for line in message.split("\n")]
        self.logger.log(level, "\n".join(lines), **options)


def logger(name: str) -> logging.LoggerAdapter:
    """Return a logger whose messages are safe to print, even if they quote a user's text."""
    return _PrintableLogger(logging.getLogger(name))


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """Print the package's progress messages on standard error during the block."""
    package_logger = logging.getLogger("kimcnn_tf")
    previous_level = package_logger.level
    previous_propagate = package_logger.propagate
    handler = logging.StreamHandler()
    shown: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        """Let each warning through once, although every fold or pass over a file repeats it."""
        if record.levelno < logging.WARNING:
            return True
        was_shown = record.getMessage() in shown
        shown.add(record.getMessage())
        return not was_shown

    handler.addFilter(is_new)
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    # TensorFlow may give the root logger a handler, which would print each line again.
    package_logger.propagate = False
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagate


@contextlib.contextmanager
def quiet(name: str = "kimcnn_tf.training") -> Iterator[None]:
    """Hide a logger's messages, except errors, during the block.

    Args:
        name: The logger's name. The default hides each fit's messages, for commands that run many.
    """
    hidden_logger = logging.getLogger(name)
    previous_level = hidden_logger.level
    hidden_logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        hidden_logger.setLevel(previous_level)


def progress_bar(title: str, total: float | None, unit: str, name: str = "kimcnn_tf") -> Any:
    """Return a tqdm progress bar, which is drawn only on a terminal.

    Args:
        title: The text before the bar.
        total: The number of units, or None if it is not known.
        unit: What is counted, such as "step".
        name: A logger's name. The bar is hidden unless that logger shows progress messages.
    """
    from tqdm import tqdm  # imported here, because predicting does not need it

    shows_progress = logging.getLogger(name).isEnabledFor(logging.INFO)
    disable = None if shows_progress else True  # to tqdm, None means "unless on a terminal"
    return tqdm(desc=title, total=total, unit=unit, leave=False, disable=disable)


def require_package(module: str, purpose: str, name: str | None = None) -> None:
    """Raise `UnavailableError`, which starts with `purpose`, if a package is not installed."""
    if importlib.util.find_spec(module) is None:
        name = name or module.replace("_", "-")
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
