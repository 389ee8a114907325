"""Starting TensorFlow: late, since using a model needs none, and without its log noise."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from kimcnn_tf.errors import UnavailableError

_NO_MEMORY = "MemoryError", "ResourceExhausted", "bad_alloc", "allocate memory", "start new thread"


def start_tensorflow(purpose: str = "Training") -> None:
    """Set TF_CPP_MIN_LOG_LEVEL yourself to see TensorFlow's messages."""
    if "tensorflow" in sys.modules:
        return
    if importlib.util.find_spec("tensorflow") is None:
        raise UnavailableError(
            f"{purpose} needs TensorFlow, and this install has none. "
            "Use the full install: pip install ."
        )
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "3":
        return
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # Its libraries write to the file descriptor as they load, before they read the level.
    stderr = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            import tensorflow  # noqa: F401
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for name in ("tensorflow", "absl", "gensim"):
        logging.getLogger(name).setLevel(logging.ERROR)


@contextlib.contextmanager
def plain_memory_errors() -> Iterator[None]:
    """Running out of memory as one MemoryError with advice, whichever library ran out."""
    try:
        yield
    except Exception as error:
        if not any(sign in f"{type(error).__name__} {error}" for sign in _NO_MEMORY):
            raise
        raise MemoryError(
            "The memory ran out. Lower --max-words, --maps, --max-tokens or --batch-size, "
            "or close other programs."
        ) from None
