"""Operations that run once, when the SavedModel loads: reading weights, and keeping results."""

from __future__ import annotations

import math
import uuid
from collections.abc import Sequence

import tensorflow as tf

from kimcnn_tf.store.tensors import SCALE_SUFFIX, TensorLocation

v1 = tf.compat.v1


class WeightsFile:
    """Builds the operations that decode arrays from the weights file.

    Args:
        content: The file's bytes, as a scalar string tensor.
        places: Where each array lies in those bytes, by the array's name.
    """

    def __init__(self, content: tf.Tensor, places: dict[str, TensorLocation]) -> None:
        self.content = content
        self.places = places

    def read(self, name: str) -> tf.Tensor:
        """Return a whole array, in float32."""
        shape = self.places[name].shape
        array = self.read_rows(name, first_row=tf.constant(0), num_rows=shape[0])
        return tf.reshape(array, shape)

    def read_rows(self, name: str, first_row: tf.Tensor, num_rows: int) -> tf.Tensor:
        """Return `num_rows` rows of an array in float32, or fewer if the array ends sooner."""
        place = self.places[name]
        row_shape = place.shape[1:]
        row_bytes = place.dtype.itemsize * math.prod(row_shape)
        start = tf.minimum(place.start + row_bytes * tf.cast(first_row, tf.int64), place.end)
        length = tf.minimum(place.end - start, row_bytes * num_rows)
        raw = tf.strings.substr(self.content, start, length)
        numbers = tf.io.decode_raw(raw, tf.as_dtype(place.dtype))
        rows = tf.cast(tf.reshape(numbers, [-1, *row_shape]), tf.float32)
        is_quantized = name + SCALE_SUFFIX in self.places
        if is_quantized:
            return rows * self.read_rows(name + SCALE_SUFFIX, first_row, num_rows)
        return rows

    def zeros_after_read(self, shape: Sequence[int]) -> tf.Tensor:
        """Return float32 zeros whose shape depends on the file read.

        TensorFlow would turn plain zeros into a constant, and keep that in memory for good.
        """
        zero = tf.strings.length(tf.strings.substr(self.content, 0, 0))
        return tf.zeros(zero + shape)


def compute_on_load(value: tf.Tensor) -> tf.Tensor:
    """Return a tensor equal to `value`, computed once when the model loads and then kept."""
    # Models in one process must not share a variable's name.
    name = f"loaded_{uuid.uuid4().hex}"
    variable = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=name)
    assign = tf.raw_ops.AssignVariableOp(resource=variable, value=value)
    # A loader runs this collection, which is how it fills lookup tables too.
    v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, assign)
    kept = tf.raw_ops.ReadVariableOp(resource=variable, dtype=value.dtype)
    return tf.ensure_shape(kept, value.shape)
