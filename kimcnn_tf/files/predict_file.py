"""Score the rows of files, and write them with their predictions as CSV, JSON Lines or Parquet."""

import codecs
import contextlib
import importlib.util
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.arrow_batches import read_batches, table_schema
from kimcnn_tf.files.cells import FORMULA_START, SIGNED_NUMBER, guard_formula
from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.parquet import csv_cells, json_objects, json_values, text_errors
from kimcnn_tf.files.plan import plan
from kimcnn_tf.files.source import log_layouts, open_sources
from kimcnn_tf.files.tables import output_schema, predictions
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
            for columns, texts in read_batches(source, input_schema, suffix):
                yield columns + predictions(predictor, texts, threshold)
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
    header = list(map(guard_formula, names)) if guard else names
    pyarrow.csv.write_csv(pa.RecordBatch.from_arrays([pa.nulls(0)] * len(names), header), file)
    options = pyarrow.csv.WriteOptions(include_header=False)
    for columns in batches:
        cells = _spell(names, columns, csv_cells)
        if guard:
            cells = list(map(guard_formulas, cells))
        pyarrow.csv.write_csv(pa.RecordBatch.from_arrays(cells, header), file, options)


def guard_formulas(cells: pa.Array) -> pa.Array:
    """Do what `guard_formula` does to each string of a column from `csv_cells`."""
    if cells.type != pa.string():
        return cells
    is_formula = pc.match_substring_regex(cells, FORMULA_START)
    if not pc.any(is_formula).as_py():
        return cells
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, f"^{SIGNED_NUMBER}$"))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


def _write_json_lines(file: IO[bytes], names: list[str], batches: Iterable[Columns]) -> None:
    """Write an object for each row, with a key for every column."""
    for columns in batches:
        lines = json_objects(names, _spell(names, columns, json_values))
        all_lines = pa.ListArray.from_arrays([0, len(lines)], lines)
        file.write(pc.binary_join(all_lines, "\n")[0].as_buffer())
        file.write(b"\n")


def _spell(names: list[str], columns: Columns, spell: Callable[[pa.Array], pa.Array]) -> Columns:
    spelled = []
    for name, column in zip(names, columns, strict=True):
        with text_errors(name):
            spelled.append(spell(column))
    return spelled
