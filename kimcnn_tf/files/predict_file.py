"""Score the rows of files, and write them with their predictions as CSV, JSON Lines or Parquet."""

import codecs
import contextlib
import importlib.util
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.arrow_batches import table_schema, text_batches_of
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.parquet import csv_cells, json_values, text_errors
from kimcnn_tf.files.plan import plan
from kimcnn_tf.files.source import log_layouts, open_sources
from kimcnn_tf.files.tables import output_schema, prediction_columns
from kimcnn_tf.files.text_tables import csv_lines, csv_texts, json_lines
from kimcnn_tf.progress import progress_bar
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.writing import atomic_write

Columns = list[pa.Array]  # of one batch
_DICTIONARY_BYTES = 2**16  # of distinct values in a batch; ids and texts soon exceed it


def predict_to_file(
    predictor: Predictor,
    paths: Sequence[Path],
    options: FileOptions,
    out: Path,
    threshold: float | None = None,
    guard: bool = True,
    overwrite: bool = False,
) -> int:
    """Write every input row with its predictions, and return the number of rows.

    Args:
        predictor: The model.
        paths: The input: a file, a folder, or several that make one table.
        options: What the user said about the input's layout.
        out: The file to write, whole or not at all. Its suffix is .csv, .jsonl or .parquet.
        threshold: Abstain when the top score is below this. None means the model's own threshold.
        guard: Whether a CSV cell that a spreadsheet would run gets an apostrophe before it.
        overwrite: Whether `out` may exist.
    """
    suffix = out.suffix.lower()
    sources = open_sources(plan(paths, options, labelled=False), options)
    log_layouts(sources)
    input_schema = table_schema(sources, suffix)
    schema = output_schema(input_schema, predictor.model)
    batch_sizes = []

    def scored_batches() -> Iterator[Columns]:
        for source in sources:
            for columns, texts in text_batches_of(source, input_schema, suffix):
                yield columns + prediction_columns(predictor, texts, threshold)
                batch_sizes.append(len(texts))

    batches = _counted(scored_batches())
    with contextlib.closing(batches), atomic_write(out, overwrite) as file:
        if suffix == ".parquet":
            _write_parquet(file, schema, batches)
        elif suffix == ".jsonl":
            _write_json_lines(file, schema.names, batches)
        else:
            # Without the mark that it wrote, Excel would not take the file for UTF-8.
            first = sources[0]
            if first.layout.dialect and first.files[0].start().startswith(codecs.BOM_UTF8):
                file.write(codecs.BOM_UTF8)
            _write_csv(file, schema.names, batches, guard)
    return sum(batch_sizes)


def _counted(batches: Iterable[Columns]) -> Generator[Columns, None, None]:
    """Yield the batches, and count their rows on a terminal. The light install lacks tqdm."""
    if not (sys.stderr.isatty() and importlib.util.find_spec("tqdm")):
        yield from batches
        return
    with progress_bar("Predicting", None, " rows") as bar:
        for columns in batches:
            yield columns
            bar.update(len(columns[0]))


def _write_parquet(file: IO[bytes], schema: pa.Schema, batches: Iterable[Columns]) -> None:
    """Write each batch as a row group."""
    try:
        with pyarrow.parquet.ParquetWriter(
            file, schema, dictionary_pagesize_limit=_DICTIONARY_BYTES
        ) as writer:
            for columns in batches:
                # Given the schema, Arrow casts each column whose shard has a narrower type.
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise KimCNNError(f"Writing Parquet failed ({error}). Choose another format.") from error


def _write_csv(file: IO[bytes], names: list[str], batches: Iterable[Columns], guard: bool) -> None:
    """Write a header and the rows. If `guard`, no name or cell can act as a formula."""

    def spell(column: pa.Array) -> list[str]:
        cells = csv_cells(column)
        if cells.type == pa.string():
            return csv_texts(_strings(cells), guard, quote_all=True)
        return _strings(cells.cast(pa.string()).fill_null(""))

    file.write(csv_lines([csv_texts([name], guard, quote_all=True) for name in names]).encode())
    for columns in batches:
        file.write(csv_lines(_spell(names, columns, spell)).encode())


def _write_json_lines(file: IO[bytes], names: list[str], batches: Iterable[Columns]) -> None:
    """Write an object for each row, with a key for every column."""
    for columns in batches:
        values = _spell(names, columns, lambda column: _strings(json_values(column)))
        file.write(json_lines(names, values).encode())


def _strings(column: pa.Array) -> list[Any]:
    """Return what `to_pylist` does, several times as fast."""
    return column.to_numpy(zero_copy_only=False).tolist()


def _spell(
    names: list[str], columns: Columns, spell: Callable[[pa.Array], list[str]]
) -> list[list[str]]:
    spelled = []
    for name, column in zip(names, columns, strict=True):
        with text_errors(name):
            spelled.append(spell(column))
    return spelled
