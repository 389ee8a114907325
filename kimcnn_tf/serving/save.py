"""Adding a version to a TF Serving base path."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.runtime.table import precompute_table
from kimcnn_tf.serving.export import write_saved_model
from kimcnn_tf.store.folder import complete, write_weights
from kimcnn_tf.store.model import Version
from kimcnn_tf.store.versions import publish


def save(version: Version, base: Path, quantize: bool = False) -> Path:
    """Returns the new version's folder."""
    if not (quantize or version.table):
        version = replace(version, table=precompute_table(version.model))

    def write(folder: Path) -> None:
        write_weights(version.model, folder, quantize)
        write_saved_model(version.model, folder)
        complete(version, folder, quantize)

    try:
        return publish(base, write)
    except (OSError, tf.errors.OpError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.message.splitlines()[0]
        raise KimCNNError(
            f"Saving in {base} failed ({cause}). Its older versions are unharmed. "
            "Free some space, or choose another folder."
        ) from error
