"""Writing a file so that it is whole or absent."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from kimcnn_tf.errors import KimCNNError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """What is written takes the place of `path` in one step, unless anything fails."""
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise KimCNNError(
            f"Writing {path} failed ({error.strerror or error}). "
            "Free some space, or choose another folder."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
