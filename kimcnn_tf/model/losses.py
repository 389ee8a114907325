"""The loss of each recipe."""

from __future__ import annotations

import keras
import tensorflow as tf

from kimcnn_tf.config import Settings


@keras.saving.register_keras_serializable("kimcnn_tf")
class Crossentropy(keras.losses.CategoricalCrossentropy):
    """Keras's categorical cross-entropy, which also takes class numbers.

    Keras's own loss for those has no label smoothing.
    """

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        """Return each text's loss."""
        if y_true.shape.rank == 1 or y_true.shape[-1] == 1:
            class_numbers = tf.cast(tf.reshape(y_true, [-1]), tf.int32)
            num_classes = y_pred.shape[-1]
            # `tf.one_hot` would give zeros for a number that is no class, and this fails on it.
            is_valid = tf.reduce_all((class_numbers >= 0) & (class_numbers < num_classes))
            tf.debugging.Assert(is_valid, [f"Labels must be from 0 to {num_classes - 1}."])
            y_true = tf.one_hot(class_numbers, num_classes, dtype=y_pred.dtype)
        return super().call(y_true, y_pred)


def make_loss(settings: Settings) -> keras.losses.Loss:
    """Return the loss for class numbers or soft targets, or for multi-label rows of 0 and 1."""
    if settings.multi_label:
        return keras.losses.BinaryCrossentropy()
    return Crossentropy(label_smoothing=settings.label_smoothing)
