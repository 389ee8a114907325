"""Training on several devices or machines."""

import contextlib
import os
from collections.abc import Iterator, Sequence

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


def fit_on_workers(
    network: keras.Model,
    dataset: tf.data.Dataset,
    callbacks: Sequence[keras.callbacks.Callback],
    initial_epoch: int,
    epochs: int,
) -> None:
    """Do what `network.fit` does, which fails under MultiWorkerMirroredStrategy.

    Every worker reads the whole batch, which is only ids, and takes its share.
    """

    def train_on_share(batch: tuple[tf.Tensor, ...]) -> None:
        context = tf.distribute.get_replica_context()
        size = tf.shape(batch[0])[0] // context.num_replicas_in_sync
        start = size * context.replica_id_in_sync_group
        network.train_step(tuple(part[start : start + size] for part in batch))

    @tf.function(input_signature=[dataset.element_spec], autograph=False)
    def take_step(batch: tuple[tf.Tensor, ...]) -> None:
        step = tf.autograph.experimental.do_not_convert(train_on_share)
        network.distribute_strategy.run(step, (batch,))

    hooks = keras.callbacks.CallbackList(list(callbacks), model=network, steps=len(dataset))
    network.stop_training = False
    hooks.on_train_begin()
    for epoch in range(initial_epoch, epochs):
        network.reset_metrics()
        hooks.on_epoch_begin(epoch)
        for step, batch in enumerate(dataset):
            hooks.on_train_batch_begin(step)
            take_step(batch)
            hooks.on_train_batch_end(step, network.get_metrics_result())
        hooks.on_epoch_end(epoch, network.get_metrics_result())
        if network.stop_training:
            break
    hooks.on_train_end()
