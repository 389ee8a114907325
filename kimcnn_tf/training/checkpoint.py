"""The state of an unfinished run, saved after each epoch."""

from __future__ import annotations

import io
import json
import logging
import os
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.training.devices import from_chief, is_chief

log = logging.getLogger(__name__)

Arrays = Mapping[str, Sequence[Any]]  # arrays, or variables, which are then copied one at a time


class Checkpoints:
    """A folder with a subfolder for each run, named after its data and settings.

    So a run never overwrites or resumes another. Only the chief touches the folder.
    """

    def __init__(self, root: Path, resume: bool, strategy: tf.distribute.Strategy) -> None:
        self.root, self.resume, self.strategy = root, resume, strategy
        self.folder = root

    def open(self, fingerprint: str) -> None:
        self.folder = self.root / fingerprint
        if not self.resume:
            self.discard()
        elif is_chief(self.strategy) and not any(self.folder.glob("*.npz")):
            if any(self.root.glob("*/*.npz")):
                raise KimCNNError(
                    f"--resume needs the same data and settings, and {self.root} holds a run with "
                    "others. Repeat that command, or drop --resume to start a new run."
                )
            log.warning("%s holds no checkpoint; starting from the first epoch.", self.root)

    def save(self, phase: str, progress: Any, arrays: Arrays) -> None:
        if not is_chief(self.strategy):
            return
        flat: dict[str, Any] = {"progress": json.dumps(progress)}
        flat |= {f"{k}/{i}": array for k, group in arrays.items() for i, array in enumerate(group)}
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{phase}.{os.getpid()}.partial"
        with partial.open("wb") as file:
            np.savez(file, **flat)
        partial.replace(self.folder / f"{phase}.npz")

    def load(self, phase: str) -> tuple[Any, Arrays] | None:
        path = self.folder / f"{phase}.npz"
        found = self.resume and is_chief(self.strategy) and path.is_file()
        payload = from_chief(self.strategy, path.read_bytes() if found else b"")
        if not payload:
            return None
        arrays: dict[str, list[np.ndarray]] = {}
        try:
            with np.load(io.BytesIO(payload)) as stored:
                for name in stored.files[1:]:
                    arrays.setdefault(name.partition("/")[0], []).append(stored[name])
                return json.loads(stored["progress"].item()), arrays
        except (ValueError, zipfile.BadZipFile) as error:
            raise KimCNNError(f"{path} is damaged. Drop --resume to start again.") from error

    def discard(self) -> None:
        if is_chief(self.strategy):
            shutil.rmtree(self.folder, ignore_errors=True)
            if self.root.is_dir() and not any(self.root.iterdir()):
                shutil.rmtree(self.root, ignore_errors=True)
