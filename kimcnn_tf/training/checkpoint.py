"""The state of an unfinished run."""

from __future__ import annotations

import contextlib
import io
import json
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger
from kimcnn_tf.training.devices import from_chief, is_chief
from kimcnn_tf.writing import replacing

log = logger(__name__)

Arrays = Mapping[str, Sequence[Any]]  # arrays, or variables, which are then copied one at a time

# The larger the state, the longer the wait between checkpoints.
BYTES_PER_SECOND, MAX_SECONDS = 2_000_000, 600
_DAMAGE = ValueError, KeyError, EOFError, zipfile.BadZipFile


class Checkpoints:
    """One file for each run, named after its data and settings. Only the chief touches it.

    So a run never overwrites or resumes another. Two identical commands may share the file: they
    pass through the same states, and each writes a whole one.
    """

    def __init__(self, root: Path, resume: bool, strategy: tf.distribute.Strategy) -> None:
        self.root, self.resume, self.strategy = root, resume, strategy
        self.path: Path | None = None
        self._saved_at = time.monotonic()

    @property
    def exists(self) -> bool:
        return self.path is not None and self.path.is_file()

    def open(self, fingerprint: str) -> tuple[Any, Arrays] | None:
        """What was saved, if this run resumes."""
        self.path, self._saved_at = self.root / f"{fingerprint}.npz", time.monotonic()
        found = is_chief(self.strategy) and self.exists
        if not self.resume:
            if found:
                log.warning(
                    f"An earlier run of this command left a checkpoint, {self.path}. To use it, "
                    "press Ctrl-C and add --resume. It stays until this run is further on."
                )
            return None
        if is_chief(self.strategy) and not found:
            if any(self.root.glob("*.npz")):
                raise KimCNNError(
                    f"--resume needs the same data and settings, and {self.root} holds a run with "
                    "others. Repeat that command, or drop --resume to start a new run."
                )
            log.warning("%s holds no checkpoint; starting from the first epoch.", self.root)
        payload = from_chief(self.strategy, self.path.read_bytes() if found else b"")
        return self._parse(payload) if payload else None

    def is_due(self, size: int) -> bool:
        return time.monotonic() - self._saved_at >= min(size / BYTES_PER_SECOND, MAX_SECONDS)

    def save(self, steps: int, progress: Any, arrays: Arrays) -> None:
        """A checkpoint that is further on than these `steps` is kept instead."""
        if self.path and is_chief(self.strategy) and steps >= self._saved_steps():
            flat: dict[str, Any] = {"steps": steps, "progress": json.dumps(progress)}
            flat |= {f"{k}/{i}": a for k, group in arrays.items() for i, a in enumerate(group)}
            with replacing(self.path) as file:
                np.savez(file, **flat)
        self._saved_at = time.monotonic()

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            if self.path:
                self.path.unlink(missing_ok=True)
            for partial in self.root.glob("*.partial"):  # left by a kill
                if time.time() - partial.stat().st_mtime > MAX_SECONDS:
                    partial.unlink()
            self.root.rmdir()

    def _saved_steps(self) -> int:
        assert self.path
        with contextlib.suppress(*_DAMAGE, OSError), np.load(self.path) as stored:
            return int(stored["steps"])
        return 0

    def _parse(self, payload: bytes) -> tuple[Any, Arrays]:
        arrays: dict[str, list[np.ndarray]] = {}
        try:
            with np.load(io.BytesIO(payload)) as stored:
                for name in stored.files[2:]:
                    arrays.setdefault(name.partition("/")[0], []).append(stored[name])
                return json.loads(stored["progress"].item()), arrays
        except _DAMAGE as error:
            raise KimCNNError(f"{self.path} is damaged. Drop --resume to start again.") from error
