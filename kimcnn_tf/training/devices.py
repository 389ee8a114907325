"""Taking training steps on one device, on several, or on several machines.

Keras's `fit` fails under MultiWorkerMirroredStrategy, so the model's own `train_step` is run
through `strategy.run`. Every replica reads the whole batch, which is only ids, and takes its part.
"""

import contextlib
import os
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.errors import KimCNNError


def make_strategy(name: str | None) -> tf.distribute.Strategy:
    """Return the strategy that --distribute names. Call this before any TensorFlow op runs."""
    if name is None:
        return tf.distribute.get_strategy()
    if name == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        resolver.cluster_spec().task_address(resolver.task_type, resolver.task_id)
    except (ValueError, TypeError, AttributeError) as error:
        raise KimCNNError(
            "multi-worker needs TF_CONFIG to name the cluster and this task; got "
            f"{os.environ.get('TF_CONFIG')!r}. Set it as docs/scale.md shows."
        ) from error
    return tf.distribute.MultiWorkerMirroredStrategy(resolver)


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Return whether this process writes the results. A process that trains alone does."""
    resolver = strategy.cluster_resolver
    if resolver is None or not resolver.task_type:
        return True
    chief_type = "chief" if "chief" in resolver.cluster_spec().jobs else "worker"
    return resolver.task_type == chief_type and resolver.task_id == 0


@contextlib.contextmanager
def reporting_lost_workers(strategy: tf.distribute.Strategy) -> Iterator[None]:
    """Turn the failure of a collective op into one message that says how to go on."""
    try:
        yield
    except tf.errors.OpError as error:
        if strategy.cluster_resolver is None:
            raise
        raise KimCNNError(
            f"Training needs every worker, and one was lost ({type(error).__name__}). "
            "Start them all again with --resume."
        ) from error


def broadcast_from_chief(strategy: tf.distribute.Strategy, payload: bytes) -> bytes:
    """Return the chief's `payload` on every machine."""
    if strategy.cluster_resolver is None:
        return payload
    # Collective ops carry no bytes: send the length, then the padded payload, as int64.
    padded = np.frombuffer(payload + bytes(-len(payload) % 8), np.int64)
    message = np.concatenate([[len(payload)], padded])

    def contribution(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
        if context.replica_id_in_sync_group == 0:
            return tf.constant(message)
        return tf.constant(message[:1])  # every replica must send something

    parts = strategy.experimental_distribute_values_from_function(contribution)
    received = strategy.gather(parts, axis=0).numpy()
    length = received[0]
    return received[1:].tobytes()[:length]


def copy_chief_weights(strategy: tf.distribute.Strategy, model: keras.Model, task: str) -> None:
    """Take the chief's weights, since vectors may round differently on another machine.

    `task` is a digest of this worker's data and settings, which must equal the chief's.
    """
    if strategy.cluster_resolver is None:
        return
    if broadcast_from_chief(strategy, task.encode()) != task.encode():
        raise KimCNNError(
            "Every worker needs the chief's data and settings; this one has others. "
            "Give them all the same command and the same files."
        )
    for weight in model.weights:
        values = broadcast_from_chief(strategy, weight.numpy().tobytes())
        weight.assign(np.frombuffer(values, weight.dtype).reshape(weight.shape))


def make_step_runner(
    model: keras.Model, strategy: tf.distribute.Strategy
) -> Callable[[tf.data.Iterator, tf.Tensor], None]:
    """Return a function that takes a number of steps without returning to Python."""

    def step(batch: tuple[tf.Tensor, ...]) -> None:
        if strategy.num_replicas_in_sync > 1:
            batch = _replica_share(batch)
        model.train_step(batch)

    def take_steps(batches: tf.data.Iterator, count: tf.Tensor) -> None:
        def body(done: tf.Tensor) -> list[tf.Tensor]:
            strategy.run(tf.autograph.experimental.do_not_convert(step), (batches.get_next(),))
            return [done + 1]

        tf.while_loop(lambda done: done < count, body, [0], parallel_iterations=1)

    traced = tf.function(take_steps, autograph=False)

    def one_at_a_time(batches: tf.data.Iterator, count: tf.Tensor) -> None:
        # Within one call a collective op keeps its first shape, and each batch has other words.
        for _ in range(int(count)):
            traced(batches, tf.constant(1))

    return one_at_a_time if strategy.num_replicas_in_sync > 1 else traced


def _replica_share(batch: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
    """Return the rows of a batch that the current replica trains on."""
    ids, targets, weights = batch
    context = tf.distribute.get_replica_context()
    replica = context.replica_id_in_sync_group
    num_replicas = context.num_replicas_in_sync
    batch_size = tf.shape(ids)[0]
    start = batch_size * replica // num_replicas
    end = batch_size * (replica + 1) // num_replicas
    # Keras averages the replicas' mean losses, which is the batch's mean only for equal shares.
    correction = tf.cast((end - start) * num_replicas / batch_size, weights.dtype)
    return ids[start:end], targets[start:end], weights[start:end] * correction
