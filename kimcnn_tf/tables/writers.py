"""Write Arrow batches as CSV, JSON Lines or Parquet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from kimcnn_tf.data.files.sheets import guard_formula
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.tables.cells import csv_cells, json_values, to_json


def write_parquet(file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write each batch as a row group."""
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for batch in batches:
            if batch.num_rows:
                writer.write_batch(batch)


def write_csv(
    file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.RecordBatch], guard: bool
) -> None:
    """Write a header and the rows. If `guard`, no name or cell can act as a formula."""
    names = schema.names
    if guard:
        names = [guard_formula(name) for name in names]
    options = pyarrow.csv.WriteOptions()
    for batch in batches:
        cells = list(_spell(batch, lambda column: csv_cells(column, guard)))
        pyarrow.csv.write_csv(pa.RecordBatch.from_arrays(cells, names), file, options)
        options.include_header = False


def write_json_lines(file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write an object for each row, with a key for every column."""
    keys = [f", {to_json(name)}: " for name in schema.names]
    keys[0] = "{" + keys[0].removeprefix(", ")
    for batch in batches:
        pieces = []
        for key, values in zip(keys, _spell(batch, json_values), strict=True):
            pieces += [key, values]
        lines = pc.binary_join_element_wise(*pieces, "}\n", "")
        all_lines = pa.ListArray.from_arrays([0, len(lines)], lines)
        file.write(pc.binary_join(all_lines, "")[0].as_buffer())


def _spell(batch: pa.RecordBatch, spell: Callable[[pa.Array], pa.Array]) -> Iterator[pa.Array]:
    """Yield each column as `spell` gives it, and refuse one that has no form as text."""
    for field, column in zip(batch.schema, batch.columns, strict=True):
        try:
            yield spell(column)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError) as error:
            raise KimCNNError(
                f"CSV and JSON Lines hold only text; the column {field.name!r:.60}, of type "
                f"{field.type}, cannot be written so ({error}). Write a .parquet file instead."
            ) from error
