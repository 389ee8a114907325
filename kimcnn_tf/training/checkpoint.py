"""Saving the state of an unfinished run, so that `--resume` can go on from it."""

import contextlib
import io
import json
import math
import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.model.callbacks import AverageWeights
from kimcnn_tf.model.network import KimCNN
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.record import Epoch
from kimcnn_tf.training.devices import broadcast_from_chief, is_chief
from kimcnn_tf.training.validation import EarlyStopping
from kimcnn_tf.writing import atomic_write

log = logger(__name__)

# The larger the state, the longer the wait between checkpoints: on average we write this fast.
BYTES_PER_SECOND = 2_000_000
MAX_WAIT_SECONDS = 600
_DAMAGED_FILE_ERRORS = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile)


class Checkpoints(keras.callbacks.Callback):
    """Saves all that training needs to go on exactly where it was: now and then, and at Ctrl-C.

    It keeps one file for a run, named after its data and settings, so a run never overwrites or
    resumes another. Two identical commands may share the file: they pass through the same states,
    and each writes a whole one. Only the chief touches it.

    Args:
        folder: Where the files of all runs are kept.
        resume: Whether this run goes on from its file.
    """

    def __init__(self, folder: Path, resume: bool) -> None:
        super().__init__()
        self._folder = folder
        self._resume = resume
        self._path: Path | None = None
        self._is_interrupted = False

    @property
    def exists(self) -> bool:
        """Whether this run has a checkpoint on disk."""
        return self._path is not None and self._path.is_file()

    def follow(
        self, network: KimCNN, stopping: EarlyStopping, average: AverageWeights, fingerprint: str
    ) -> None:
        """Choose the run's file by its fingerprint. If the run resumes, restore these three."""
        self._strategy = network.distribute_strategy
        self._stopping = stopping
        self._average = average
        dropout_seeds = [v for v in network.variables if v.name == "seed_generator_state"]
        self._variables = [*network.trainable_weights, *dropout_seeds, *network.optimizer.variables]
        self._path = self._folder / f"{fingerprint}.npz"
        self._saved_at = time.monotonic()
        if content := self._read(self._path):
            self._restore(content)

    @contextlib.contextmanager
    def deferring_ctrl_c(self) -> Iterator[None]:
        """Let Ctrl-C wait for the next step, at which a checkpoint can be written."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "_is_interrupted", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self._is_interrupted:
            raise KeyboardInterrupt

    def on_train_batch_begin(self, batch: int, logs: dict | None = None) -> None:
        self._save_if_due()

    def on_train_end(self, logs: dict | None = None) -> None:
        if self._stopping.is_over:
            self._save_if_due()

    def discard(self) -> None:
        """Delete this run's checkpoint, and the folder if no other run uses it."""
        with contextlib.suppress(OSError):
            if self._path:
                self._path.unlink(missing_ok=True)
            for partial in self._folder.glob("*.partial"):  # left by a killed run
                if time.time() - partial.stat().st_mtime > MAX_WAIT_SECONDS:
                    partial.unlink()
            self._folder.rmdir()

    def _save_if_due(self) -> None:
        """Write the checkpoint if it is time, unless the file holds one that is further on."""
        groups = {
            "variables": self._variables,  # each is copied only as it is written
            "average": [self._average.clock, *self._average.arrays],
            "best_weights": self._stopping.best_weights,
        }
        num_values = sum(math.prod(array.shape) for group in groups.values() for array in group)
        wait = min(np.float32().nbytes * num_values / BYTES_PER_SECOND, MAX_WAIT_SECONDS)
        if not self._is_interrupted and time.monotonic() - self._saved_at < wait:
            return
        steps = int(self.model.optimizer.iterations.numpy())
        if self._path and is_chief(self._strategy) and steps >= max(_saved_steps(self._path), 1):
            history = json.dumps([asdict(epoch) for epoch in self._stopping.history])
            entries: dict[str, Any] = {"steps": steps, "history": history}
            for name, group in groups.items():
                entries |= {f"{name}/{index}": array for index, array in enumerate(group)}
            with atomic_write(self._path) as file:
                np.savez(file, **entries)
        self._saved_at = time.monotonic()
        if self._is_interrupted:
            raise KeyboardInterrupt

    def _read(self, path: Path) -> bytes:
        """Return the chief's checkpoint on every worker, or nothing if the run starts afresh."""
        is_found = is_chief(self._strategy) and self.exists
        if not self._resume:
            if is_found:
                log.warning(
                    f"An earlier run of this command left a checkpoint, {path}. To use it, "
                    "press Ctrl-C and add --resume. It is kept until this run has got further."
                )
            return b""
        if is_chief(self._strategy) and not is_found:
            if any(self._folder.glob("*.npz")):
                raise KimCNNError(
                    "--resume needs the same data and settings, and the same release of kimcnn; "
                    f"{self._folder} holds a run with others. Repeat that run's command, or drop "
                    "--resume to start a new run."
                )
            log.warning("%s holds no checkpoint, so training starts afresh.", self._folder)
        return broadcast_from_chief(self._strategy, path.read_bytes() if is_found else b"")

    def _restore(self, content: bytes) -> None:
        try:
            with np.load(io.BytesIO(content)) as stored:

                def group(name: str) -> list[np.ndarray]:
                    return [stored[key] for key in stored.files if key.startswith(f"{name}/")]

                history = json.loads(stored["history"].item())
                self._stopping.history = [Epoch(**epoch) for epoch in history]
                self._stopping.best_weights = group("best_weights")
                self._average.clock, *self._average.arrays = group("average")
                for variable, values in zip(self._variables, group("variables"), strict=True):
                    variable.assign(values)
        except _DAMAGED_FILE_ERRORS as error:
            raise KimCNNError(f"{self._path} is damaged. Drop --resume to start again.") from error


def _saved_steps(path: Path) -> int:
    """Return how many steps the checkpoint at `path` has taken, or 0 if there is none."""
    with contextlib.suppress(*_DAMAGED_FILE_ERRORS, OSError), np.load(path) as stored:
        return int(stored["steps"])
    return 0
