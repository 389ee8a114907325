"""Fit the network with Keras's `fit`, on a tf.data pipeline. All else that happens is a callback.

The callbacks run in this order, so that a user's see the weights that were scored:

    AverageWeights   puts the moving average in the network at the end of each epoch
    Batches          shuffles the rows
    EarlyStopping    scores each epoch, ends training, and restores the best weights
    the user's
    Checkpoints      saves the state of the network and of the callbacks above
    _ProgressBar
"""

import contextlib
import hashlib
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from kimcnn_tf.config import Settings
from kimcnn_tf.model.callbacks import (
    STEPS_PER_EXECUTION,
    AverageWeights,
    runs_users_code_at_each_step,
)
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.progress import logger, progress_bar
from kimcnn_tf.scoring.record import TrainingSummary
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.devices import copy_chief_weights, fit_on_workers
from kimcnn_tf.training.preparation import TrainingData
from kimcnn_tf.training.rows import Batches, EncodedRows
from kimcnn_tf.training.validation import EarlyStopping, Validator
from kimcnn_tf.writing import require_local

log = logger(__name__)


def fit(
    network: KimCNN,
    data: TrainingData,
    checkpoints: Checkpoints | None,
    callbacks: Sequence[keras.callbacks.Callback],
) -> TrainingSummary:
    """Train until early stopping or a callback says so, and leave the best epoch's weights."""
    settings = data.settings
    strategy = network.distribute_strategy
    validation = data.validation
    batches = Batches(data.train, settings, strategy.num_replicas_in_sync)
    steps = batches.steps_per_epoch
    validator = Validator(validation, data) if validation else None
    stopping = EarlyStopping(
        settings, steps, validator, is_student=data.task.pseudo_labels is not None
    )
    average = AverageWeights(settings.average_epochs, steps)
    _compile(network, callbacks)

    digest = _digest(repr(settings), data.rows.ids.buffer, data.labelled.targets)
    copy_chief_weights(strategy, network, digest)
    if checkpoints:
        initial_weights = [zlib.crc32(weight.numpy()) for weight in network.weights]
        fingerprint = _digest(f"{digest}{initial_weights}", data.rows.targets)
        checkpoints.follow(network, stopping, average, fingerprint)
    epochs_done, steps_done = divmod(int(network.optimizer.iterations.numpy()), steps)
    if epochs_done or steps_done:
        log.info("Resuming after epoch %d and %d steps.", epochs_done, steps_done)

    # When training will stop is not known, so the bar ends where it could stop first.
    min_epochs = min(stopping.patience + 1 if validator else math.inf, stopping.max_epochs)
    bar = _ProgressBar("Training", steps, int(min_epochs))
    hooks = average.around([batches, stopping, *callbacks, *filter(None, [checkpoints]), bar])
    with bar.bar, checkpoints.deferring_ctrl_c() if checkpoints else contextlib.nullcontext():
        if steps_done:  # Keras resumes only between epochs
            _fit(network, batches.dataset(steps_done), hooks, epochs_done, epochs_done + 1)
        if not stopping.is_over:
            _fit(network, batches.dataset(), hooks, len(stopping.history), stopping.max_epochs)
    average.arrays = stopping.best_weights = []  # Keras's cycles would keep them for long

    best = stopping.history[stopping.best_epoch - 1]
    log.info(f"Kept epoch {stopping.best_epoch} of {len(stopping.history)}: {best}")
    if len(validation) > data.num_dev:
        log.info("The dev figures include held-out texts that a teacher or the parent labelled.")
    return TrainingSummary(
        history=stopping.history,
        best_epoch=stopping.best_epoch,
        refit=settings.refit,
        max_epochs=stopping.max_epochs,
        patience=stopping.patience,
    )


def refit(network: KimCNN, rows: EncodedRows, settings: Settings) -> None:
    """Train for one more epoch, on these rows."""
    batches = Batches(rows, settings, network.distribute_strategy.num_replicas_in_sync)
    average = AverageWeights(settings.average_epochs)
    bar = _ProgressBar("Refitting", batches.steps_per_epoch, min_epochs=1)
    with bar.bar:
        _fit(network, batches.dataset(), average.around([bar]), initial_epoch=0, epochs=1)
    average.arrays = []


def free_optimizer(network: KimCNN) -> None:
    """Free the optimizer's state, which is twice the size of the weights. Training is over."""
    for variable in network.optimizer.variables:
        for replica_copy in network.distribute_strategy.experimental_local_results(variable.value):
            tf.raw_ops.DestroyResourceOp(resource=replica_copy.handle)


def _compile(network: KimCNN, callbacks: Sequence[keras.callbacks.Callback]) -> None:
    """Compile for targets with a column for each class, and for several steps in each call."""
    strategy = network.distribute_strategy
    # Within one call a collective op keeps its first shape, and each batch has other words.
    is_shared = strategy.num_replicas_in_sync > 1
    takes_single_steps = is_shared or any(map(runs_users_code_at_each_step, callbacks))
    with strategy.scope():
        # From this metric a callback learns that `val_accuracy` should rise.
        network.compile(
            network.optimizer,
            network.loss,
            metrics=[keras.metrics.CategoricalAccuracy("accuracy")],
            steps_per_execution=1 if takes_single_steps else STEPS_PER_EXECUTION,
        )
        network.optimizer.build(network.trainable_weights)


def _fit(
    network: KimCNN,
    dataset: tf.data.Dataset,
    callbacks: Sequence[keras.callbacks.Callback],
    initial_epoch: int,
    epochs: int,
) -> None:
    if network.distribute_strategy.cluster_resolver:
        fit_on_workers(network, dataset, callbacks, initial_epoch, epochs)
    else:
        network.fit(
            dataset,
            initial_epoch=initial_epoch,
            epochs=epochs,
            callbacks=callbacks,
            shuffle=False,
            verbose=0,
        )


def _digest(text: str, *buffers: Any) -> str:
    digest = hashlib.sha256(text.encode())
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:16]


class _ProgressBar(keras.callbacks.Callback):
    """Shows the steps and the last epoch's scores, on a terminal."""

    def __init__(self, title: str, steps_per_epoch: int, min_epochs: int) -> None:
        super().__init__()
        self.bar = progress_bar(title, steps_per_epoch * min_epochs, "step", __name__)
        self._steps = steps_per_epoch

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        self._last_step = (epoch + 1) * self._steps
        self.bar.total = max(self.bar.total, self._last_step)

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        steps_left = max(self.params["steps"] - batch - 1, 0)
        self.bar.update(self._last_step - steps_left - self.bar.n)

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self.bar.set_postfix(epoch=epoch + 1, **_figures(logs))


class LearningCurves(keras.callbacks.Callback):
    """Writes each epoch's scores to a folder, for TensorBoard, which need not be installed."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        require_local(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._writer = tf.summary.create_file_writer(str(folder))

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        scalar = tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})
        with self._writer.as_default():
            for name, value in _figures(logs).items():
                tf.summary.write(name, tf.constant(value), step=epoch + 1, metadata=scalar)
        self._writer.flush()


def _figures(logs: dict[str, float]) -> dict[str, float]:
    """Return the training loss and the dev scores, by the names that the record gives them."""
    return {name.replace("val_", "dev_"): logs[name] for name in logs if name != "accuracy"}
