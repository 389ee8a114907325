"""What the SavedModel does as it loads: read the weights' file, and fill its tables."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Sequence

import tensorflow as tf

from kimcnn_tf.store.packing import SCALE
from kimcnn_tf.store.tensors import Place

ops, v1 = tf.raw_ops, tf.compat.v1


class Loading:
    """`stored` is the content of the weights' file, in which the arrays lie at `places`."""

    def __init__(self, stored: tf.Tensor, places: dict[str, Place]) -> None:
        self.stored, self.places = stored, places

    def weight(self, name: str) -> tf.Tensor:
        shape = self.places[name].shape
        return tf.reshape(self.rows(name, tf.constant(0), shape[0]), shape)

    def rows(self, name: str, first: tf.Tensor, count: int) -> tf.Tensor:
        """As many of these rows as the array has, in float32."""
        start, end, dtype, shape = self.places[name]
        size = dtype.itemsize * math.prod(shape[1:])
        start = tf.minimum(start + size * tf.cast(first, tf.int64), end)
        raw = tf.strings.substr(self.stored, start, tf.minimum(end - start, size * count))
        array = tf.reshape(tf.io.decode_raw(raw, tf.as_dtype(dtype)), [-1, *shape[1:]])
        array = tf.cast(array, tf.float32)
        return (
            array * self.rows(name + SCALE, first, count) if name + SCALE in self.places else array
        )

    def once(self, value: tf.Tensor) -> tf.Tensor:
        """`value`, worked out when the model loads, as a lookup table is filled then."""
        # Models in one process must not share a name.
        name = f"loaded_{uuid.uuid4().hex}"
        handle = ops.VarHandleOp(dtype=value.dtype, shape=value.shape, shared_name=name)
        fill = ops.AssignVariableOp(resource=handle, value=value)
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, fill)
        return tf.ensure_shape(ops.ReadVariableOp(resource=handle, dtype=value.dtype), value.shape)

    def in_blocks(
        self,
        shape: Sequence[int],
        count: int,
        block: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
    ) -> tf.Tensor:
        """Likewise for a float32 table, of which `block(i)` gives some rows' numbers and values."""

        def fill(i: tf.Tensor, table: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows, values = block(i)
            # Not in a variable: once changed in part, that is copied whole at every read.
            return i + 1, tf.tensor_scatter_nd_update(table, rows[:, None], values)

        # The shape waits for the file, or else the zeros would be a constant, kept for good.
        zeros = tf.zeros(tf.strings.length(tf.strings.substr(self.stored, 0, 0)) + shape)
        _, table = tf.while_loop(lambda i, _: i < count, fill, (0, zeros), parallel_iterations=1)
        return self.once(tf.ensure_shape(table, shape))
