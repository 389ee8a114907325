"""Read one file with every column as it is, and with the texts that the sniffer chooses."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from kimcnn_tf.data.files import json_records
from kimcnn_tf.data.files.cells import Record, Row
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.layout import Layout
from kimcnn_tf.data.files.lines import open_bytes, read_lines
from kimcnn_tf.data.files.rows import RowReader
from kimcnn_tf.data.files.tables import TableFile
from kimcnn_tf.progress import quiet
from kimcnn_tf.tables.batches import TextBatch
from kimcnn_tf.tables.records import TextRecord, string_batches, typed_batches
from kimcnn_tf.tables.regular_csv import IrregularCSV, read_regular_csv
from kimcnn_tf.tables.texts import join_texts

_JSON_READERS = {"json": json_records.read_json, "jsonl": json_records.read_json_lines}


@dataclass(frozen=True)
class Source:
    """An open file whose layout is known. Its rows can be read once.

    Attributes:
        table: A regular file, since some formats are opened a second time.
        rows: What the sniffer returned with the layout.
    """

    table: TableFile
    layout: Layout
    rows: Iterator[Row]
    reader: RowReader

    def batches(self) -> Iterator[TextBatch]:
        """Yield the rows in batches that have one schema."""
        if self.layout.format == "csv" and not self.table.partition:
            return self._csv_batches()
        if self.layout.format in ("csv", "lines"):
            return string_batches(self.records(), self._names())
        return typed_batches(self.records())

    def records(self) -> Iterator[TextRecord]:
        """Yield the rows one by one, as the row reader gives them."""
        if self.layout.format in _JSON_READERS:
            yield from self._json_records()
            return
        names = self._names()
        has_gaps = self.layout.format in ("xlsx", "fasttext")
        for _, text, cells in self.reader.texts(self.rows):
            values = dict(zip(names, cells, strict=False))  # a row may end in more empty cells
            if has_gaps:  # an empty cell must not make a column of numbers a mixed one
                values = {name: None if value == "" else value for name, value in values.items()}
            yield TextRecord(values=self._with_partition(values), text=text)

    def texts(self) -> Iterator[str | None]:
        """Yield each row's text, or None where all its text columns are null."""
        for _, text, cells in self.reader.texts(self.rows):
            is_null = all(cells[column] is None for column in self.layout.text_columns)
            yield None if is_null else text

    def empty_schema(self) -> pa.Schema:
        """Return the columns of a file that has no rows: those of its header, if it has one."""
        sniffer = self.table.sniffer(labelled=False, irregularities=Irregularities())
        with quiet("kimcnn_tf"), open_bytes(self.table.path) as file:
            layout, _ = sniffer.sniff_table(file)
        names = _distinct_names(layout) if layout.header_line else ["text"]
        return pa.schema([(name, pa.string()) for name in names])

    def _names(self) -> list[str]:
        if self.layout.format == "fasttext":
            return ["text", "label"]
        return _distinct_names(self.layout)

    def _csv_batches(self) -> Iterator[TextBatch]:
        """Yield what Arrow can read, and leave the rest of the file to the row reader."""
        names = self._names()
        num_rows = 0
        try:
            with open_bytes(self.table.path) as file:
                for batch in read_regular_csv(
                    file, self.layout, names, self.table.options.encoding
                ):
                    texts = join_texts([batch.column(index) for index in self.layout.text_columns])
                    yield TextBatch(columns=batch, texts=texts)
                    num_rows += batch.num_rows
        except IrregularCSV:
            yield from string_batches(itertools.islice(self.records(), num_rows, None), names)

    def _json_records(self) -> Iterator[TextRecord]:
        """Yield the file's own objects, since the sniffer's rows have only some of their fields."""
        read_objects = _JSON_READERS[self.layout.format]
        with open_bytes(self.table.path) as file:
            lines = read_lines(file, self.table.path, self.table.options.encoding)
            objects = read_objects(lines, str(self.table.path))
            for (_, values), text in zip(objects, self.texts(), strict=True):
                yield TextRecord(values=self._with_partition(values), text=text)

    def _with_partition(self, values: Record) -> Record:
        """Return a row's own values, and then those of its `key=value` folders."""
        partition = self.table.partition
        return values | {key: partition[key] for key in partition if key not in values}


@contextlib.contextmanager
def open_source(table: TableFile) -> Iterator[Source]:
    """Open a file and decide its layout. When the block ends, warn of its irregular rows."""
    irregularities = Irregularities()
    with open_bytes(table.path) as file:
        layout, rows = table.sniffer(labelled=False, irregularities=irregularities).sniff(file)
        reader = RowReader(layout=layout, source=str(table.path), irregularities=irregularities)
        yield Source(table=table, layout=layout, rows=rows, reader=reader)
    irregularities.warn(str(table.path))


def _distinct_names(layout: Layout) -> list[str]:
    """Return the columns' names. One without its own is "text" if it is that, or "column_N"."""
    names: list[str] = []
    for column, name in enumerate(layout.column_names):
        if not name and list(layout.text_columns) == [column] and not layout.header_line:
            name = "text"
        elif not name or name in names:
            name = f"column_{column + 1}"
            while name in layout.column_names:
                name += "_"
        names.append(name)
    return names
