"""Opening the model that a command names. Nothing heavy is imported before the path is checked."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.store.versions import find_version

if TYPE_CHECKING:
    from kimcnn_tf.runtime.predictor import Predictor
    from kimcnn_tf.store.model import Version


def open_version(path: Path) -> Version:
    folder = find_version(path)
    from kimcnn_tf.store.folder import load

    return load(folder)


def open_predictor(path: Path) -> Predictor:
    version = open_version(path)
    from kimcnn_tf.runtime.predictor import Predictor

    return Predictor(version.model, version.table)
