"""Rows of uneven length kept on disk, so that memory does not grow with the data."""

from __future__ import annotations

import array
import errno
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.errors import KimCNNError


@dataclass(frozen=True)
class Spool:
    """Rows of bytes in a nameless temporary file, which vanishes with the process."""

    buffer: mmap.mmap
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def write(cls, rows: Iterable[bytes]) -> Spool:
        bounds = array.array("q", [0])
        try:
            with tempfile.TemporaryFile() as file:
                for row in rows:
                    bounds.append(bounds[-1] + file.write(row))
                file.write(b"\0")  # an empty file cannot be mapped
                file.flush()
                buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
                raise
            raise KimCNNError(
                f"Writing a temporary file in {tempfile.gettempdir()} failed ({error.strerror}). "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        offsets = np.asarray(bounds)
        return cls(buffer, offsets[:-1], offsets[1:])

    def take(self, rows: np.ndarray) -> Spool:
        return Spool(self.buffer, self.starts[rows], self.ends[rows])

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[bytes]:
        return (self.buffer[start:end] for start, end in zip(self.starts, self.ends, strict=True))
