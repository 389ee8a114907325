"""Keep rows of uneven length on disk, so that memory does not grow with the data."""

from __future__ import annotations

import array
import errno
import mmap
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.errors import KimCNNError

_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


@dataclass(frozen=True)
class Spool(Sequence[bytes]):
    """Rows of bytes in a nameless temporary file, which vanishes with the process.

    Row `i` is `buffer[starts[i]:ends[i]]`.
    """

    buffer: mmap.mmap
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def write(cls, rows: Iterable[bytes]) -> Spool:
        """Write the rows to a new temporary file, and map it into memory."""
        bounds = array.array("q", [0])
        try:
            with tempfile.TemporaryFile() as file:
                for row in rows:
                    num_bytes = file.write(row)
                    bounds.append(bounds[-1] + num_bytes)
                file.write(b"\0")  # an empty file cannot be mapped
                file.flush()
                buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRORS:
                raise
            raise KimCNNError(
                f"Writing a temporary file in {tempfile.gettempdir()} failed ({error.strerror}). "
                "Free some space, or set TMPDIR to another folder."
            ) from error
        offsets = np.asarray(bounds)
        return cls(buffer=buffer, starts=offsets[:-1], ends=offsets[1:])

    def take(self, rows: np.ndarray) -> Spool:
        """Return the rows at these indices, as a view of the same file."""
        return Spool(buffer=self.buffer, starts=self.starts[rows], ends=self.ends[rows])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> bytes:  # type: ignore[override]
        return self.buffer[self.starts[row] : self.ends[row]]

    def __iter__(self) -> Iterator[bytes]:
        return (self.buffer[start:end] for start, end in zip(self.starts, self.ends, strict=True))
