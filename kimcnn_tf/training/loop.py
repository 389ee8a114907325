"""The training loop: taking steps, scoring each epoch, and keeping the best weights."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.config import Off
from kimcnn_tf.errors import DivergedError
from kimcnn_tf.model.averaging import WeightAverage, chunk_steps
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.weights import get_weights
from kimcnn_tf.progress import logger, progress_bar
from kimcnn_tf.scoring.record import Epoch
from kimcnn_tf.training.batches import BatchSampler
from kimcnn_tf.training.checkpoint import Checkpoints, Progress, Snapshot, deferring_ctrl_c
from kimcnn_tf.training.devices import make_step_runner
from kimcnn_tf.training.early_stopping import EarlyStopping
from kimcnn_tf.training.validation import Validator
from kimcnn_tf.writing import require_local

log = logger(__name__)


_STEP_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class TrainingLoop:
    """Trains one compiled network.

    Args:
        network: The network, compiled inside the strategy's scope.
        average_epochs: The span of the moving average that is scored and kept, or "off".

    Attributes:
        best_weights: The kept value of each of the network's trainable weights.
    """

    def __init__(
        self, network: KimCNN, strategy: tf.distribute.Strategy, average_epochs: float | Off
    ) -> None:
        self.network = network
        self.best_weights: list[np.ndarray] = []
        self._strategy = strategy
        self._average_epochs = average_epochs
        self._run_steps = make_step_runner(network, strategy)
        self._progress = Progress()
        self._average = WeightAverage(network.trainable_weights, average_epochs)
        with strategy.scope():
            network.optimizer.build(network.trainable_weights)
        dropout_seeds = [v for v in network.variables if v.name == "seed_generator_state"]
        self._variables = [*network.trainable_weights, *dropout_seeds, *network.optimizer.variables]

    def resume(self, snapshot: Snapshot) -> None:
        """Go back to the state that a checkpoint holds."""
        _assign(self._variables, snapshot.variables)
        self._progress = snapshot.progress
        self._average.arrays = list(snapshot.average)
        self.best_weights = list(snapshot.best_weights)
        num_epochs = len(self._progress.history)
        log.info("Resuming after epoch %d and %d steps.", num_epochs, self._progress.steps)

    def fit(
        self,
        sampler: BatchSampler,
        validator: Validator | None,
        stopping: EarlyStopping,
        checkpoints: Checkpoints | None,
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> list[Epoch]:
        """Train until `stopping` or a callback says so, and return each epoch's scores.

        The best epoch's weights are left in `best_weights`.
        """
        history = self._progress.history
        steps = sampler.steps_per_epoch
        hooks = keras.callbacks.CallbackList(
            list(callbacks), model=self.network, epochs=stopping.max_epochs, steps=steps, verbose=0
        )
        # When training will stop is not known, so the bar ends where it could stop first.
        min_epochs = stopping.patience + 1 if validator else stopping.max_epochs

        self.network.stop_training = False
        hooks.on_train_begin()
        with progress_bar("Training", None, "step", __name__) as bar:
            while not (stopping.should_stop(history) or self.network.stop_training):
                epoch = len(history)
                bar.total = steps * min(max(epoch + 1, min_epochs), stopping.max_epochs)
                hooks.on_epoch_begin(epoch)
                for steps_done in self._run_epoch(sampler, epoch, hooks, checkpoints):
                    bar.update(epoch * steps + steps_done - bar.n)
                with self._checkpoint_after(checkpoints, steps):
                    self._end_epoch(validator, stopping)
                figures = history[-1].figures
                bar.set_postfix(epoch=len(history), **figures)
                logs = {name.replace("dev_", "val_"): value for name, value in figures.items()}
                hooks.on_epoch_end(epoch, logs)
        hooks.on_train_end()
        _assign(self.network.trainable_weights, self.best_weights)
        return history

    def refit(self, sampler: BatchSampler) -> None:
        """Train for one more epoch from the best weights, and keep the result in their place."""
        self.best_weights = []
        self._average.arrays = []  # freed before the new ones are made
        self._average = WeightAverage(self.network.trainable_weights, self._average_epochs)
        self._progress = Progress()
        no_hooks = keras.callbacks.CallbackList()
        with progress_bar("Refitting", sampler.steps_per_epoch, "step", __name__) as bar:
            for steps_done in self._run_epoch(sampler, 0, no_hooks, checkpoints=None):
                bar.update(steps_done - bar.n)
        _assign(self.network.trainable_weights, self._average.arrays)

    def free_optimizer(self) -> None:
        """Free the optimizer's state, which is twice the size of the weights. Training is over."""
        self._average.arrays = []
        for variable in self.network.optimizer.variables:
            for replica_copy in self._strategy.experimental_local_results(variable.value):
                tf.raw_ops.DestroyResourceOp(resource=replica_copy.handle)

    def _run_epoch(
        self,
        sampler: BatchSampler,
        epoch: int,
        hooks: keras.callbacks.CallbackList,
        checkpoints: Checkpoints | None,
    ) -> Iterator[int]:
        """Run the rest of an epoch in chunks, and yield the steps done after each.

        A chunk does not return to Python. Between two we update the average, show progress, write
        a checkpoint if one is due, and heed Ctrl-C.
        """
        progress = self._progress
        steps = sampler.steps_per_epoch
        batches = iter(sampler.batches(epoch, first_step=progress.steps))
        while progress.steps < steps:
            count = min(chunk_steps(steps), steps - progress.steps)
            with self._checkpoint_after(checkpoints, steps):
                loss = self._run_chunk(batches, count, hooks)
                if not math.isfinite(loss):
                    raise _divergence_error(epoch)
                progress.steps += count
                progress.total_loss += loss * count
                self._average.update(count / steps, epoch + progress.steps / steps)
            yield progress.steps
            if self.network.stop_training and hooks.callbacks:
                return

    def _run_chunk(
        self, batches: tf.data.Iterator, count: int, hooks: keras.callbacks.CallbackList
    ) -> float:
        """Take `count` steps, and return their mean loss."""
        self.network.reset_metrics()
        # Reading the metrics at each step is slow, and in a cluster every worker must join in.
        if any(_has_step_hooks(callback) for callback in hooks.callbacks):
            for step in range(self._progress.steps, self._progress.steps + count):
                hooks.on_train_batch_begin(step)
                self._run_steps(batches, tf.constant(1))
                hooks.on_train_batch_end(step, self.network.get_metrics_result())
        else:
            self._run_steps(batches, tf.constant(count))
        return float(self.network.get_metrics_result()["loss"])

    def _end_epoch(self, validator: Validator | None, stopping: EarlyStopping) -> None:
        """Score the averaged weights, and keep them if they are the best so far."""
        progress = self._progress
        if not self._average.is_finite:
            raise _divergence_error(len(progress.history))
        loss = progress.total_loss / progress.steps
        epoch = Epoch(loss=loss)
        if validator:
            self._average.swap()
            weights = get_weights(self.network, validator.word_ids)
            self._average.swap()
            epoch = validator.score(weights, loss)
        progress.history.append(epoch)
        progress.steps = 0
        progress.total_loss = 0.0

        if stopping.best_epoch(progress.history) == len(progress.history):
            self.best_weights = []  # freed before the copies are made
            if stopping.should_stop(progress.history):
                self.best_weights = list(self._average.arrays)  # they will not change again
            else:
                self.best_weights = [array.copy() for array in self._average.arrays]

    @contextlib.contextmanager
    def _checkpoint_after(
        self, checkpoints: Checkpoints | None, steps_per_epoch: int
    ) -> Iterator[None]:
        """Write a checkpoint after the block, if one is due or Ctrl-C was pressed during it."""
        if checkpoints is None:
            yield
            return
        with deferring_ctrl_c() as interrupted:
            yield
        snapshot = Snapshot(
            progress=self._progress,
            variables=self._variables,
            average=self._average.arrays,
            best_weights=self.best_weights,
        )
        if interrupted.is_set() or checkpoints.is_due(snapshot.num_bytes):
            total_steps = len(self._progress.history) * steps_per_epoch + self._progress.steps
            checkpoints.save(snapshot, total_steps)
        if interrupted.is_set():
            raise KeyboardInterrupt


def _has_step_hooks(callback: keras.callbacks.Callback) -> bool:
    """Return whether a callback overrides any method that is called at each step."""
    for name in _STEP_HOOKS:
        function = getattr(getattr(callback, name), "__func__", None)
        if function is not getattr(keras.callbacks.Callback, name):
            return True
    return False


def _assign(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _divergence_error(epoch: int) -> DivergedError:
    return DivergedError(
        f"Training diverged in epoch {epoch + 1}: the loss or a weight is NaN or infinite. "
        "No model was saved. Lower --learning-rate, or check the scale of the vectors."
    )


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
