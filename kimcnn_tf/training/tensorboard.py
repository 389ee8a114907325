"""Learning curves as TensorBoard logs. Writing them needs no TensorBoard."""

from __future__ import annotations

from pathlib import Path

import tensorflow as tf

from kimcnn_tf.analysis.record import Epoch
from kimcnn_tf.training.loop import OnEpoch


def log_to(folder: Path) -> OnEpoch:
    folder.mkdir(parents=True, exist_ok=True)
    writer = tf.summary.create_file_writer(str(folder))
    scalar = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})

    def write(epoch: int, scores: Epoch) -> None:
        with writer.as_default():
            for name, value in scores.figures.items():
                tf.summary.write(name, tf.constant(value), epoch, scalar)
        writer.flush()

    return write
