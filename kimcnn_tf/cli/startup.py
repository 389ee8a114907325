"""Starting TensorFlow without its log noise."""

from __future__ import annotations

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.serving.versions import find_version

if TYPE_CHECKING:
    from kimcnn_tf.model.trained import Trained


def start_tensorflow() -> None:
    """Set TF_CPP_MIN_LOG_LEVEL yourself to see TensorFlow's messages."""
    if "tensorflow" in sys.modules:
        return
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


def open_model(path: Path) -> Trained:
    version = find_version(path)  # a wrong path is refused before the seconds of start-up
    start_tensorflow()
    from kimcnn_tf.serving.folder import load

    return load(version)
