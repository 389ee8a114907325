"""Learning curves as TensorBoard logs. Writing them needs no TensorBoard."""

from __future__ import annotations

from pathlib import Path

import keras
import tensorflow as tf


def log_to(folder: Path) -> keras.callbacks.Callback:
    folder.mkdir(parents=True, exist_ok=True)
    writer = tf.summary.create_file_writer(str(folder))
    scalar = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})

    def write(epoch: int, logs: dict[str, float]) -> None:
        with writer.as_default():
            for name, value in logs.items():
                tf.summary.write(
                    name.replace("val_", "dev_"), tf.constant(value), epoch + 1, scalar
                )
        writer.flush()

    return keras.callbacks.LambdaCallback(on_epoch_end=write)
