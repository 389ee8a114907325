"""Read Parquet files into Arrow batches, with every column in its own type."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet

from kimcnn_tf.data.files.layout import Layout
from kimcnn_tf.data.files.lines import open_bytes
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.tables.batches import BATCH_BYTES, MAX_BATCH_ROWS, TextBatch
from kimcnn_tf.tables.records import text_array
from kimcnn_tf.tables.texts import holds_texts, join_texts


def read_parquet(path: Path) -> Iterator[pa.RecordBatch]:
    """Yield a file's batches, or an empty one if it has no rows."""
    try:
        with open_bytes(path) as file:
            # With a buffer, a row group of any size is read a page at a time.
            parquet = pyarrow.parquet.ParquetFile(file, buffer_size=BATCH_BYTES, pre_buffer=False)
            if parquet.metadata.num_rows:
                yield from parquet.iter_batches(_batch_rows(parquet.metadata), use_threads=False)
            else:
                yield pa.RecordBatch.from_pylist([], parquet.schema_arrow)
    except pa.ArrowException as error:
        raise KimCNNError(f"{path} is damaged ({error}). Export it again.") from error


def read_shard(shard: pyarrow.dataset.Fragment, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Yield the batches of one file of a data set, with the columns of the whole set."""
    streamed = pyarrow.dataset.ParquetFragmentScanOptions(
        use_buffered_stream=True, buffer_size=BATCH_BYTES, pre_buffer=False
    )
    try:
        # A scanner reads ahead of a slow consumer, so each is given only one row group.
        for row_group in shard.split_by_row_group():
            yield from row_group.to_batches(
                schema=schema,
                batch_size=_batch_rows(shard.metadata),
                fragment_scan_options=streamed,
                use_threads=False,
            )
    except (pa.ArrowException, OSError) as error:
        raise KimCNNError(f"Cannot read {shard.path} ({error}). Export it again.") from error


def _batch_rows(metadata: pyarrow.parquet.FileMetaData) -> int:
    """Return how many of a file's rows make a batch of about `BATCH_BYTES`."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    num_bytes = sum(group.total_byte_size for group in groups)
    num_rows = BATCH_BYTES * metadata.num_rows // max(num_bytes, 1)
    return min(max(num_rows, 1), MAX_BATCH_ROWS)


def with_texts(
    batches: Iterator[pa.RecordBatch], layout: Layout, row_texts: Iterator[str | None]
) -> Iterator[TextBatch]:
    """Pair each batch with its texts.

    Args:
        batches: The rows.
        layout: Names the text columns.
        row_texts: The same rows' texts from the row reader. They are read only if the columns are
            not plain strings, but lists of tokens, say, or numbers.
    """
    names = [layout.column_names[column] for column in layout.text_columns]
    for batch in batches:
        columns = _string_columns(batch, names)
        if columns:
            texts = join_texts(columns)
        else:
            texts = text_array(itertools.islice(row_texts, batch.num_rows))
        yield TextBatch(columns=batch, texts=texts)


def _string_columns(batch: pa.RecordBatch, names: Sequence[str]) -> list[pa.Array]:
    """Return the columns with names such as "text" or "data.text", or none unless all are texts."""
    columns = []
    for name in names:
        path = [name] if name in batch.schema.names else name.split(".")
        try:
            columns.append(pc.struct_field(batch.to_struct_array(), path))
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
            return []
    if all(holds_texts(column.type) for column in columns):
        return columns
    return []
