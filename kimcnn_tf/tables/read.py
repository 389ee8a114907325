"""Read any input of `predict` as one table, in batches that keep all its columns."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset

from kimcnn_tf.data.files.columns import PATH_COLUMN
from kimcnn_tf.data.files.documents import read_documents
from kimcnn_tf.data.files.layout import FileOptions, LayoutLog
from kimcnn_tf.data.files.lines import STDIN, open_bytes
from kimcnn_tf.data.files.shards import shard_dataset
from kimcnn_tf.data.files.tables import TableFile, find_unlabelled_tables
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import quiet
from kimcnn_tf.tables.batches import TextBatch
from kimcnn_tf.tables.parquet import read_parquet, read_shard, with_texts
from kimcnn_tf.tables.records import TextRecord, string_batches, text_array, typed_batches
from kimcnn_tf.tables.source import Source, open_source


def read_batches(paths: Sequence[Path], options: FileOptions) -> Iterator[TextBatch]:
    """Yield the rows in order, in batches that have one schema. There is at least one batch.

    Args:
        paths: A file, a pipe, a folder of documents, or the files or folders of one table.
        options: What the user said about the layout.
    """
    with contextlib.ExitStack() as copies:
        paths = [copies.enter_context(_rereadable(path)) for path in paths]
        tables = find_unlabelled_tables(paths, options)
        if not tables:
            yield from _read_documents(paths[0], options.encoding)
            return

        is_one_file = len(tables) == 1 and not tables[0].partition
        with quiet("kimcnn_tf"):  # finding the tables has given the same warnings
            dataset = None if is_one_file else shard_dataset(paths)
        if dataset is not None:
            batches = _read_dataset(dataset, tables)
        elif is_one_file:
            batches = _read_file(tables[0])
        else:
            batches = typed_batches(_records(tables))

        is_empty = True
        for batch in batches:
            is_empty = False
            yield batch
        if is_empty:
            schema = _empty_schema(tables[0]) if dataset is None else dataset.schema
            yield TextBatch(columns=pa.RecordBatch.from_pylist([], schema), texts=text_array([]))


@contextlib.contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """Give the path itself, or that of a temporary copy if it is a pipe."""
    if path != STDIN and (path.is_file() or path.is_dir()):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / ("stdin" if path == STDIN else path.name)
        with open_bytes(path) as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


def _read_documents(folder: Path, encoding: str) -> Iterator[TextBatch]:
    records = (
        TextRecord(values={PATH_COLUMN: str(path), "text": text}, text=text)
        for path, text in read_documents(folder, encoding)
    )
    return string_batches(records, [PATH_COLUMN, "text"])


def _read_file(table: TableFile) -> Iterator[TextBatch]:
    for source in _sources([table]):
        if source.layout.format == "parquet":
            yield from with_texts(read_parquet(table.path), source.layout, source.texts())
        else:
            yield from source.batches()


def _read_dataset(
    dataset: pyarrow.dataset.Dataset, tables: Sequence[TableFile]
) -> Iterator[TextBatch]:
    """Yield the batches of Parquet shards. `tables` are the data set's files, in its order."""
    for shard, source in zip(dataset.get_fragments(), _sources(tables), strict=True):
        yield from with_texts(read_shard(shard, dataset.schema), source.layout, source.texts())


def _records(tables: Sequence[TableFile]) -> Iterator[TextRecord]:
    """Yield the rows of all the files. Parquet is refused, since its types would be lost."""
    for source in _sources(tables):
        if source.layout.format == "parquet":
            raise KimCNNError(
                f"{source.table.path} is Parquet, so --out needs every file of its table to be "
                "Parquet, with a name that ends in .parquet. Rename them, or score them apart."
            )
        yield from source.records()


def _sources(tables: Sequence[TableFile]) -> Iterator[Source]:
    """Open one file after another, and log how they are read."""
    layout_log = LayoutLog()
    for table in tables:
        with open_source(table) as source:
            layout_log.add(table.path, source.layout)
            yield source


def _empty_schema(table: TableFile) -> pa.Schema:
    with quiet("kimcnn_tf"), open_source(table) as source:
        return source.empty_schema()
