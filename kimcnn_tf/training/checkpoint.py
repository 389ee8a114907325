"""Saving the state of an unfinished run, so that `--resume` can go on from it."""

import contextlib
import io
import json
import math
import signal
import threading
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.record import Epoch
from kimcnn_tf.training.devices import broadcast_from_chief, is_chief
from kimcnn_tf.writing import atomic_write

log = logger(__name__)

# The larger the state, the longer the wait between checkpoints: on average we write this fast.
BYTES_PER_SECOND = 2_000_000
MAX_WAIT_SECONDS = 600
_ARRAY_GROUPS = ("variables", "average", "best_weights")
_DAMAGED_FILE_ERRORS = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile)


@dataclass(kw_only=True)
class Progress:
    """How far a run is.

    Attributes:
        history: The scores of each finished epoch.
        steps: The steps taken in the current epoch.
        total_loss: The sum of those steps' losses.
    """

    history: list[Epoch] = field(default_factory=list)
    steps: int = 0
    total_loss: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """All that the training loop needs to go on exactly where it was.

    Attributes:
        variables: The weights, the dropout seeds and the optimizer's state. They may be Keras
            variables, which are then copied one at a time as they are written.
        average: The moving average of the weights.
    """

    progress: Progress
    variables: Sequence[Any] = ()
    average: Sequence[np.ndarray] = ()
    best_weights: Sequence[np.ndarray] = ()

    @property
    def num_bytes(self) -> int:
        """About how large the checkpoint's file will be."""
        arrays = [*self.variables, *self.average, *self.best_weights]
        return sum(np.float32().nbytes * math.prod(array.shape) for array in arrays)


class Checkpoints:
    """Keeps one file for a run, named after its data and settings. Only the chief touches it.

    So a run never overwrites or resumes another. Two identical commands may share the file: they
    pass through the same states, and each writes a whole one.

    Args:
        folder: Where the files of all runs are kept.
        resume: Whether this run goes on from its file.
    """

    def __init__(self, folder: Path, resume: bool, strategy: tf.distribute.Strategy) -> None:
        self._folder = folder
        self._resume = resume
        self._strategy = strategy
        self._path: Path | None = None
        self._saved_at = time.monotonic()

    @property
    def exists(self) -> bool:
        """Whether this run has a checkpoint on disk."""
        return self._path is not None and self._path.is_file()

    def open(self, fingerprint: str) -> Snapshot | None:
        """Choose the run's file by its fingerprint, and return its content if the run resumes."""
        self._path = self._folder / f"{fingerprint}.npz"
        self._saved_at = time.monotonic()
        is_found = is_chief(self._strategy) and self.exists
        if not self._resume:
            if is_found:
                log.warning(
                    f"An earlier run of this command left a checkpoint, {self._path}. To use it, "
                    "press Ctrl-C and add --resume. It is kept until this run has got further."
                )
            return None

        if is_chief(self._strategy) and not is_found:
            if any(self._folder.glob("*.npz")):
                raise KimCNNError(
                    "--resume needs the same data and settings, and the same release of kimcnn; "
                    f"{self._folder} holds a run with others. Repeat that run's command, or drop "
                    "--resume to start a new run."
                )
            log.warning("%s holds no checkpoint, so training starts afresh.", self._folder)
        content = self._path.read_bytes() if is_found else b""
        content = broadcast_from_chief(self._strategy, content)
        return self._parse(content) if content else None

    def is_due(self, num_bytes: int) -> bool:
        """Return whether it is time to write a checkpoint of this size."""
        wait = min(num_bytes / BYTES_PER_SECOND, MAX_WAIT_SECONDS)
        return time.monotonic() - self._saved_at >= wait

    def save(self, snapshot: Snapshot, total_steps: int) -> None:
        """Write the checkpoint, unless the file holds one that is further on."""
        if self._path and is_chief(self._strategy) and total_steps >= _saved_steps(self._path):
            entries: dict[str, Any] = {
                "steps": total_steps,
                "progress": json.dumps(asdict(snapshot.progress)),
            }
            for group in _ARRAY_GROUPS:
                for index, array in enumerate(getattr(snapshot, group)):
                    entries[f"{group}/{index}"] = array
            with atomic_write(self._path) as file:
                np.savez(file, **entries)
        self._saved_at = time.monotonic()

    def discard(self) -> None:
        """Delete this run's checkpoint, and the folder if no other run uses it."""
        with contextlib.suppress(OSError):
            if self._path:
                self._path.unlink(missing_ok=True)
            for partial in self._folder.glob("*.partial"):  # left by a killed run
                if time.time() - partial.stat().st_mtime > MAX_WAIT_SECONDS:
                    partial.unlink()
            self._folder.rmdir()

    def _parse(self, content: bytes) -> Snapshot:
        try:
            with np.load(io.BytesIO(content)) as stored:
                fields = json.loads(stored["progress"].item())
                fields["history"] = [Epoch(**epoch) for epoch in fields["history"]]
                groups = {
                    group: [stored[name] for name in stored.files if name.startswith(f"{group}/")]
                    for group in _ARRAY_GROUPS
                }
            return Snapshot(progress=Progress(**fields), **groups)
        except _DAMAGED_FILE_ERRORS as error:
            raise KimCNNError(f"{self._path} is damaged. Drop --resume to start again.") from error


def _saved_steps(path: Path) -> int:
    """Return how many steps the checkpoint at `path` has taken, or 0 if there is none."""
    with contextlib.suppress(*_DAMAGED_FILE_ERRORS, OSError), np.load(path) as stored:
        return int(stored["steps"])
    return 0


@contextlib.contextmanager
def deferring_ctrl_c() -> Iterator[threading.Event]:
    """Let the block finish despite Ctrl-C, which sets the event that this yields instead."""
    interrupted = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
