"""Learning curves as TensorBoard logs. Writing them needs no TensorBoard."""

from __future__ import annotations

from pathlib import Path

import keras
import tensorflow as tf

from kimcnn_tf.writing import require_local


def tensorboard_callback(folder: Path) -> keras.callbacks.Callback:
    """Return a callback that writes each epoch's scores to `folder`."""
    require_local(folder)
    folder.mkdir(parents=True, exist_ok=True)
    writer = tf.summary.create_file_writer(str(folder))
    scalar = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})

    def write(epoch: int, logs: dict[str, float]) -> None:
        with writer.as_default():
            for name, value in logs.items():
                tag = name.replace("val_", "dev_")
                tf.summary.write(tag, tf.constant(value), step=epoch + 1, metadata=scalar)
        writer.flush()

    return keras.callbacks.LambdaCallback(on_epoch_end=write)
