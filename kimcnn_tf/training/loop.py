"""The epochs: taking steps, averaging the weights, and keeping the best."""

from __future__ import annotations

import contextlib
import math
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf.analysis.record import Epoch
from kimcnn_tf.config import OFF, Settings
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.model.optimizers import make_optimizer
from kimcnn_tf.model.weights import get_weights
from kimcnn_tf.progress import logger, progress_bar
from kimcnn_tf.training.batches import Plan
from kimcnn_tf.training.checkpoint import Arrays, Checkpoints
from kimcnn_tf.training.devices import make_stepper
from kimcnn_tf.training.judge import Judge
from kimcnn_tf.training.schedule import Schedule

log = logger(__name__)

# Between rounds we average, show progress, write a checkpoint and heed Ctrl-C.
ROUNDS, ROUND_STEPS = 5, (8, 100)
BLOCK = 2048  # rows of a weight copied at a time


@dataclass
class Progress:
    history: list[Epoch] = field(default_factory=list)
    done: int = 0  # steps of the epoch in hand
    loss: float = 0.0  # summed over those steps


class Loop:
    """Trains one network. Arrays here are of its trainable weights, in order."""

    def __init__(
        self, network: KimCNN, settings: Settings, strategy: tf.distribute.Strategy
    ) -> None:
        self.network, self.settings, self._strategy = network, settings, strategy
        loss = keras.losses.CategoricalCrossentropy(label_smoothing=settings.label_smoothing)
        if settings.multi_label:  # unsmoothed: smoothing would outweigh a rare label's positives
            loss = keras.losses.BinaryCrossentropy()
        with strategy.scope():
            # From this metric a callback learns that `val_accuracy` should rise.
            accuracy = keras.metrics.CategoricalAccuracy("accuracy")
            network.compile(make_optimizer(settings), loss, metrics=[accuracy])
            network.optimizer.build(network.trainable_weights)
        seeds = [v for v in network.variables if v.name == "seed_generator_state"]
        self._weights = network.trainable_weights
        self._state = [*self._weights, *seeds, *network.optimizer.variables]
        self._take_steps = make_stepper(network, strategy)
        self.progress, self.best = Progress(), list[np.ndarray]()
        self._average = [np.zeros(w.shape, np.float32) for w in self._weights]

    def resume(self, progress: Any, arrays: Arrays) -> None:
        history = [Epoch(**epoch) for epoch in progress["history"]]
        self.progress = Progress(**progress | {"history": history})
        _write(self._state, arrays["state"])
        self._average, self.best = list(arrays["average"]), list(arrays.get("best", ()))
        log.info("Resuming after epoch %d and %d steps.", len(history), self.progress.done)

    def run(
        self,
        plan: Plan,
        judge: Judge | None,
        schedule: Schedule,
        checkpoints: Checkpoints | None,
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> list[Epoch]:
        """Leaves the best epoch's weights in `best`."""
        history, self.network.stop_training = self.progress.history, False
        sizes = {"epochs": schedule.epochs, "steps": plan.steps, "verbose": 0}
        hooks = keras.callbacks.CallbackList(list(callbacks), model=self.network, **sizes)
        hooks.on_train_begin()
        # When it will stop is not known, so the bar ends where it would stop at the earliest.
        ahead = min(schedule.patience + 1 if judge else math.inf, schedule.epochs)
        with progress_bar("Training", None, "step", __name__) as bar:
            while not (schedule.is_over(history) or self.network.stop_training):
                bar.total = plan.steps * min(max(len(history) + 1, ahead), schedule.epochs)
                hooks.on_epoch_begin(len(history))
                for _ in self._rounds(plan, len(history), hooks, checkpoints):
                    bar.update(len(history) * plan.steps + self.progress.done - bar.n)
                with self._saving(plan, checkpoints):
                    self._end_epoch(judge, schedule)
                figures = history[-1].figures
                bar.set_postfix(epoch=len(history), **figures)
                logs = {name.replace("dev_", "val_"): value for name, value in figures.items()}
                hooks.on_epoch_end(len(history) - 1, logs)
        hooks.on_train_end()
        return history

    def refit(self, plan: Plan) -> None:
        """One more epoch, from the best weights. Its result becomes `best`."""
        _write(self._weights, self.best)
        self.progress, self.best = Progress(), []
        self._average = [np.zeros(w.shape, np.float32) for w in self._weights]
        with progress_bar("The last fit", plan.steps, "step", __name__) as bar:
            for _ in self._rounds(plan, 0, keras.callbacks.CallbackList(), None):
                bar.update(self.progress.done - bar.n)
        self.best = self._average

    def release(self) -> None:
        """Frees the optimizer's state, which is twice the size of the weights."""
        self._average = []
        for variable in self.network.optimizer.variables:
            for copy in self._strategy.experimental_local_results(variable.value):
                tf.raw_ops.DestroyResourceOp(resource=copy.handle)

    def _rounds(
        self, plan: Plan, epoch: int, hooks: Any, checkpoints: Checkpoints | None
    ) -> Iterator[None]:
        progress, batches = self.progress, iter(plan.batches(epoch, self.progress.done))
        stride = int(np.clip(math.ceil(plan.steps / ROUNDS), *ROUND_STEPS))
        while count := min(stride, plan.steps - progress.done):
            with self._saving(plan, checkpoints):
                loss = self._steps(batches, count, hooks)
                if not math.isfinite(loss):
                    raise _diverged(epoch)
                progress.done, progress.loss = progress.done + count, progress.loss + loss * count
                self._update_average(count / plan.steps, epoch + progress.done / plan.steps)
            yield
            if self.network.stop_training and hooks.callbacks:
                return

    def _steps(self, batches: tf.data.Iterator, count: int, hooks: Any) -> float:
        """Their mean loss."""
        self.network.reset_metrics()
        if any(map(_watches_steps, hooks.callbacks)):
            for step in range(self.progress.done, self.progress.done + count):
                hooks.on_train_batch_begin(step)
                self._take_steps(batches, tf.constant(1))
                hooks.on_train_batch_end(step, self.network.get_metrics_result())
        else:
            self._take_steps(batches, tf.constant(count))
        return float(self.network.get_metrics_result()["loss"])

    def _update_average(self, epochs: float, so_far: float) -> None:
        """Without averaging, the average is the latest weights."""
        span, share = self.settings.average_epochs, 1.0
        if span != OFF:  # divided so that the initial weights have no part in the average
            share = math.expm1(-epochs / span) / math.expm1(-so_far / span)
        for mean, weight in zip(self._average, self._weights, strict=True):
            # In blocks, since a copy of a whole embedding table would be slow to allocate.
            for start in range(0, len(mean), BLOCK):
                part = mean[start : start + BLOCK]
                change = (
                    np.asarray(tf.gather(weight.value, tf.range(start, start + len(part)))) - part
                )
                change *= share
                part += change

    def _end_epoch(self, judge: Judge | None, schedule: Schedule) -> None:
        progress = self.progress
        if not all(np.isfinite(array.sum()) for array in self._average):
            raise _diverged(len(progress.history))
        scores = judge.score(get_weights(self.network, self._average, judge.words)) if judge else ()
        progress.history.append(Epoch(progress.loss / progress.done, *scores))
        progress.done, progress.loss = 0, 0.0
        if schedule.best_epoch(progress.history) == len(progress.history):
            self.best.clear()
            is_last = schedule.is_over(progress.history)
            self.best += self._average if is_last else map(np.copy, self._average)

    @contextlib.contextmanager
    def _saving(self, plan: Plan, checkpoints: Checkpoints | None) -> Iterator[None]:
        """Has Ctrl-C wait for the block's end, then writes a checkpoint if one is called for."""
        if checkpoints is None:
            yield
            return
        with _holding_interrupts() as interrupts:
            yield
        size = sum(4 * math.prod(array.shape) for array in self._state + self._average + self.best)
        if interrupts or checkpoints.is_due(size):
            steps = len(self.progress.history) * plan.steps + self.progress.done
            arrays = {"state": self._state, "average": self._average, "best": self.best}
            checkpoints.save(steps, asdict(self.progress), arrays)
        if interrupts:
            raise KeyboardInterrupt


@contextlib.contextmanager
def _holding_interrupts() -> Iterator[list[int]]:
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield received
        return
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _watches_steps(callback: keras.callbacks.Callback) -> bool:
    """Reading the metrics at each step is slow, and in a cluster every worker must join in."""
    names = "on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end"
    own = (getattr(getattr(callback, name), "__func__", None) for name in names)
    return list(own) != [getattr(keras.callbacks.Callback, name) for name in names]


def _write(variables: Sequence[keras.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _diverged(epoch: int) -> KimCNNError:
    return KimCNNError(
        f"Training diverged in epoch {epoch + 1}: the loss or a weight is NaN or infinite. "
        "No model was saved. Lower --learning-rate, or check the scale of the vectors."
    )
