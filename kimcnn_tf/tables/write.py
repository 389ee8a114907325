"""Score the rows of files, and write them to one file with their predictions."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Generator, Sequence
from pathlib import Path

import pyarrow as pa

from kimcnn_tf.data.files.layout import FileOptions
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import progress_bar
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.tables import writers
from kimcnn_tf.tables.predict import add_predictions
from kimcnn_tf.tables.read import read_batches
from kimcnn_tf.writing import atomic_write


def predict_to_file(
    predictor: Predictor,
    paths: Sequence[Path],
    options: FileOptions,
    out: Path,
    threshold: float | None = None,
    guard: bool = True,
) -> int:
    """Write every input row with its predictions, and return the number of rows.

    Args:
        predictor: The model.
        paths: The input: a file, a folder, or several that make one table.
        options: What the user said about the input's layout.
        out: The file to write, whole or not at all. Its suffix is .csv, .jsonl or .parquet.
        threshold: Abstain when the top score is below this. None means the model's own threshold.
        guard: Whether a CSV cell that a spreadsheet would run gets an apostrophe before it.
    """
    num_rows = 0

    def scored_batches() -> Generator[pa.RecordBatch]:
        nonlocal num_rows
        with progress_bar("Predicting", None, " rows") as bar:
            for batch in read_batches(paths, options):
                yield add_predictions(predictor, batch.columns, batch.texts, threshold)
                num_rows += batch.columns.num_rows
                bar.update(batch.columns.num_rows)

    with contextlib.closing(scored_batches()) as scored, atomic_write(out) as file:
        first = next(scored)
        batches = itertools.chain([first], scored)
        suffix = out.suffix.lower()
        try:
            if suffix == ".parquet":
                writers.write_parquet(file, first.schema, batches)
            elif suffix == ".csv":
                writers.write_csv(file, first.schema, batches, guard)
            else:
                writers.write_json_lines(file, first.schema, batches)
        except pa.ArrowNotImplementedError as error:
            raise KimCNNError(f"Writing {out} failed ({error}). Choose another format.") from error
    return num_rows
