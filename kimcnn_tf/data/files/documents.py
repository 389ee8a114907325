"""Read a folder in which each file is one text, and has no label."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from kimcnn_tf.data.files.formats import FORMAT_BY_SUFFIX
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.lines import read_document, suffix
from kimcnn_tf.data.files.shards import walk
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger

log = logger(__name__)


def read_documents(folder: Path, encoding: str) -> Iterator[tuple[Path, str]]:
    """Yield the path and the whole text of each file, and warn of those that are skipped."""
    irregularities = Irregularities()
    paths = list(walk(folder, irregularities))
    for path in paths:
        if suffix(path) in FORMAT_BY_SUFFIX:
            raise KimCNNError(
                f"{folder} must hold either documents or the shards of one table; it has the "
                f"table {path} among other files or folders. Name that table, or move it out."
            )
    log.info(f"{folder}: one text in each file. For one on each line, pass --format lines.")
    cause = "It has no files. Check the path."
    num_read = 0
    for path in paths:
        try:
            text = read_document(path, encoding)
        except KimCNNError as error:
            cause = str(error)
            irregularities.add(f"files skipped that cannot be read as {encoding} text", str(path))
            continue
        num_read += 1
        yield path, text
    irregularities.warn(str(folder))
    if not num_read:
        raise KimCNNError(f"{folder} has no document to read. {cause}")
