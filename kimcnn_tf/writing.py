"""Writing a file atomically, so that a failure never leaves half of one."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from kimcnn_tf.errors import KimCNNError


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary binary file that replaces `path` in one step when the block ends.

    Missing folders are created. If anything fails, `path` stays as it was.

    Raises:
        KimCNNError: If the file cannot be written.
    """
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
        temporary.replace(path)
    except OSError as error:
        raise KimCNNError(
            f"Writing {path} failed ({error.strerror or error}). "
            "Free some space, or choose another folder that you can write to."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
