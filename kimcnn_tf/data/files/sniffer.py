"""Decide a file's layout from its first rows: the format, then the header, then the columns."""

from __future__ import annotations

import io
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kimcnn_tf.data.files import exports, formats, json_records, sheets
from kimcnn_tf.data.files.cells import SAMPLE_ROWS, NumberedRecord, Row, is_blank, parse_indicator
from kimcnn_tf.data.files.class_folders import unlabelled_mail_error
from kimcnn_tf.data.files.columns import LABEL_NAMES, TEXT_NAMES, Columns, column_key
from kimcnn_tf.data.files.delimited import read_csv
from kimcnn_tf.data.files.dialect import (
    DELIMITERS,
    NO_DELIMITER,
    are_plain_sentences,
    parse_delimiter,
    sniff_dialect,
)
from kimcnn_tf.data.files.header import TableStart, find_table_start
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.layout import FileOptions, Layout
from kimcnn_tf.data.files.lines import Line, read_document, read_lines, suffix
from kimcnn_tf.data.files.mail import MAIL_SUFFIX
from kimcnn_tf.data.files.records import records_to_table
from kimcnn_tf.data.files.sample import Sample, to_sample
from kimcnn_tf.data.files.workbook import read_xlsx
from kimcnn_tf.data.streaming import peek, peek_pipe
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger

log = logger(__name__)

_FORMAT_LINES = 20  # this many filled lines are enough to tell one text format from another
_JSON_START = r'\[?\s*\{\s*"'  # an object, alone or in an array
# The name of a column that may say whether a row's label is right, such as "is correct".
_REVIEW_COLUMN = (
    r"(is |was )?(answer|verdict|correct|valid|accept|approve|reject|skip|cancel|discard).{,3}"
)


@dataclass
class LayoutSniffer:
    """Decides the layout of one file. The user's options outrank whatever is detected.

    Attributes:
        labelled: Whether the file must have labels, or only its texts are wanted.
        irregularities: Counts the rows that are skipped.
        sample_size: How many rows to look at. It drops to 1 for a pipe whose writer pauses.
        partition: The columns that a shard gets from its `key=value` folders.
    """

    path: Path
    options: FileOptions
    labelled: bool
    irregularities: Irregularities
    sample_size: int = SAMPLE_ROWS
    partition: dict[str, str | None] = field(default_factory=dict)

    def sniff(self, file: Any) -> tuple[Layout, Iterator[Row]]:
        """Return the layout of a file from `open_bytes`, and its rows below any header."""
        layout, rows = self.sniff_table(file)
        if layout.format == "fasttext" or (layout.format == "lines" and not self.partition):
            return layout, rows
        if self.partition:
            layout, rows = self._add_partition(layout, rows)
        if layout.header_line and sheets.has_predictions(layout.column_names):
            rows = sheets.remove_guards(rows)
        first_rows, rows = peek(rows, self.sample_size)
        if not first_rows:
            return Layout(format=layout.format), rows
        columns = Columns(
            source=str(self.path),
            names=layout.column_names,
            sample=to_sample(first_rows),
            labelled=self.labelled,
        )
        return self._choose_columns(layout, columns), rows

    def sniff_table(self, file: Any) -> tuple[Layout, Iterator[Row]]:
        """Return what `sniff` does, before any column is chosen for the texts or the labels."""
        if suffix(self.path) == MAIL_SUFFIX and not self.options.format:
            if self._must_hold_labels:
                raise unlabelled_mail_error(self.path)
            text = read_document(self.path, self.options.encoding)
            return Layout(format="lines", column_names=[""]), iter([(1, [text])])

        declared_format = self.options.format or formats.FORMAT_BY_SUFFIX.get(suffix(self.path))
        magic = file.peek(formats.MAGIC_BYTES)[: formats.MAGIC_BYTES]
        file_format = formats.BINARY_FORMAT_BY_MAGIC.get(magic, declared_format or "")
        lines: Iterator[Line] = iter(())
        if file_format in formats.BINARY_FORMAT_BY_MAGIC.values():
            layout = Layout(format=file_format)
            file = self._seekable(file)
        else:
            first_lines, lines = self._peek_lines(file)
            layout = self._sniff_text_format(first_lines, declared_format)

        # These two formats have fixed columns.
        if layout.format == "lines":
            texts = ((number, [line.rstrip("\r\n")]) for number, line in lines)
            return replace(layout, column_names=[""]), texts
        if layout.format == "fasttext":
            return replace(layout, label_columns=[1]), formats.read_fasttext(lines)

        return self._read_table(layout, file, lines)

    def _add_partition(self, layout: Layout, rows: Iterator[Row]) -> tuple[Layout, Iterator[Row]]:
        """Append the folders' columns, but for those that the file has too."""
        names = ["text"] if layout.format == "lines" else list(layout.column_names)
        added = {key: value for key, value in self.partition.items() if key not in names}
        width = len(names)

        def widen(cells: Sequence[Any]) -> list[Any]:
            padding = [""] * (width - len(cells))
            return [*cells[:width], *padding, *added.values(), *cells[width:]]

        layout = replace(layout, column_names=names + list(added))
        return layout, ((number, widen(cells)) for number, cells in rows)

    @property
    def _must_hold_labels(self) -> bool:
        """Whether labels are wanted, and no `key=value` folder gives them."""
        label_keys = set(map(column_key, self.options.label_column or LABEL_NAMES))
        return self.labelled and label_keys.isdisjoint(map(column_key, self.partition))

    # The format

    def _seekable(self, file: Any) -> Any:
        """Return the file itself, or a copy in memory if it is a pipe or compressed."""
        if self.path.is_file() and isinstance(getattr(file, "raw", None), io.FileIO):
            return file
        return io.BytesIO(file.read())

    def _peek_lines(self, file: Any) -> tuple[list[str], Iterator[Line]]:
        """Return the text of the first lines, and all the lines."""
        lines = read_lines(file, self.path, self.options.encoding)
        if self.labelled or self.path.is_file():
            first_lines, lines = peek(lines, self.sample_size)
        else:
            first_lines, lines = peek_pipe(lines, self.sample_size)
            if len(first_lines) == 1:  # the writer may be waiting for this line's prediction
                self.sample_size = 1
        return [text for _, text in first_lines], lines

    def _sniff_text_format(self, lines: list[str], declared_format: str | None) -> Layout:
        """Return the format of a text file. Its content outweighs its suffix."""
        filled_lines = [line.strip() for line in lines if line.strip()]
        head = filled_lines[:_FORMAT_LINES] or [""]
        delimiter = parse_delimiter(self.options.delimiter)
        file_format = self.options.format
        if not (file_format or delimiter or self.options.quoting):
            if declared_format == "jsonl" or re.match(_JSON_START, "".join(head[:3])):
                file_format = "json"
            elif formats.is_fasttext(head, named_as_table=bool(declared_format)):
                file_format = "fasttext"

        if file_format in ("json", "jsonl"):
            return Layout(format="json" if json_records.is_one_value(head) else "jsonl")
        if file_format in ("fasttext", "lines"):
            return Layout(format=file_format)

        first_keys = [column_key(cell) for cell in re.split(f"[{DELIMITERS}]", head[0])]
        if not (declared_format or self._has_sign_of_table(first_keys)):
            return Layout(format="lines")
        if not delimiter and file_format == "tsv":
            delimiter = "\t"
        if not delimiter and self._is_one_column(head, first_keys):
            delimiter = NO_DELIMITER
        return Layout(format="csv", dialect=sniff_dialect(lines, delimiter, self.options.quoting))

    def _has_sign_of_table(self, first_keys: list[str]) -> bool:
        """Return whether the options or the first line's cells show the file to be a table."""
        options = self.options
        has_table_option = any(
            [options.delimiter, options.quoting, options.text_column, options.header]
        )
        are_short = all(len(key.split()) < 3 for key in first_keys)
        has_header = len(first_keys) > 1 and "text" in first_keys and are_short
        return self._must_hold_labels or has_table_option or has_header

    def _is_one_column(self, head: list[str], first_keys: list[str]) -> bool:
        """Return whether the table holds only texts, so that its commas are punctuation."""
        if self._must_hold_labels:
            return False
        named = [*self.options.text_column, *self.options.usual_text_columns]
        text_names = TEXT_NAMES + [column_key(name) for name in named]
        if any(key in text_names for key in first_keys):
            return len(first_keys) == 1
        return are_plain_sentences(head)

    # The rows and the names of the columns

    def _read_table(
        self, layout: Layout, file: Any, lines: Iterator[Line]
    ) -> tuple[Layout, Iterator[Row]]:
        """Start the format's reader, and return the layout with its column names, and the rows.

        A binary format is read from `file`, and a text format from `lines`.
        """
        source = str(self.path)
        if layout.dialect:
            lenient = not self.options.quoting
            rows = read_csv(lines, layout.dialect, lenient, source, self.irregularities)
            return self._take_header(layout, rows)
        if layout.format == "xlsx":
            return self._take_header(layout, read_xlsx(file, source, self.irregularities))
        if layout.format == "parquet":
            return self._flatten_records(layout, formats.read_parquet(file, source))
        if layout.format == "json":
            return self._flatten_records(layout, json_records.read_json(lines, source))
        return self._flatten_records(layout, json_records.read_json_lines(lines, source))

    def _requested_columns(self) -> list[str]:
        return list(self.options.text_column) + list(self.options.label_column)

    def _flatten_records(
        self, layout: Layout, records: Iterator[NumberedRecord]
    ) -> tuple[Layout, Iterator[Row]]:
        """Name the columns after the records' fields, and return the records as rows."""
        export = None
        first_records, records = peek(records, 1)
        if not any(sheets.is_labelling_sheet(record) for _, record in first_records):
            export, records = exports.flatten_annotations(records, self.labelled, str(self.path))
        names, rows = records_to_table(records, self.sample_size, self._requested_columns())
        return replace(layout, column_names=names, export=export), rows

    def _take_header(self, layout: Layout, rows: Iterator[Row]) -> tuple[Layout, Iterator[Row]]:
        """Name the columns after the header, if there is one, and return the rows below it."""
        first_rows, rows = peek(self._skip_empty_rows(rows), self.sample_size)
        if not first_rows:
            return layout, rows
        sample = to_sample(first_rows)
        line_numbers = [number for number, _ in first_rows]
        start = self._find_start(sample)
        num_title_rows = start.row_index
        for number in line_numbers[:num_title_rows]:
            self.irregularities.add("title rows skipped", number)

        if start.is_header:
            body_start = num_title_rows + 1 + start.num_extra_header_rows
            for number in line_numbers[num_title_rows + 1 : body_start]:
                self.irregularities.add("extra header rows skipped", number)
            layout = replace(layout, num_extra_header_rows=start.num_extra_header_rows)
            header_line = line_numbers[num_title_rows]
            names = sample[num_title_rows]
        else:
            body_start = num_title_rows
            header_line = None
            median_width = statistics.median_high(len(row) for row in sample[body_start:])
            names = [""] * median_width
        body = sample[body_start:]
        if body and all(len(row) == len(names) + 1 and row[0].isdigit() for row in body):
            names = [""] + names  # R's row numbers have no name
        layout = replace(layout, column_names=names, header_line=header_line)
        return layout, itertools.islice(rows, body_start, None)

    def _find_start(self, sample: Sample) -> TableStart:
        """Return the first row after any title, and whether it is a header. Warn of a guess."""
        start = find_table_start(sample, self._requested_columns())
        has_header = self.options.header
        if has_header is None:
            has_header = start.is_header
            if not start.is_certain:
                reading = "data. If it is the header, pass --header"
                if has_header:
                    reading = "the header. If it is data, pass --no-header"
                log.warning(f"{self.path}: the row {sample[start.row_index]} is read as {reading}.")
        if not has_header and not self.labelled:
            # What looks like a title may be a row whose text is empty.
            return TableStart(row_index=0, is_header=False)
        return start._replace(is_header=has_header)

    def _skip_empty_rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Yield the rows that are not empty.

        In a single column of unlabelled texts, an empty row between others is kept as an empty
        text, so that the predictions line up with the rows.
        """
        empty_lines: list[int] = []
        has_started = False
        for number, cells in rows:
            is_quoted_empty_text = cells == [""]
            if not is_quoted_empty_text and all(map(is_blank, cells)):
                empty_lines.append(number)
                continue
            for empty_line in empty_lines:
                if has_started and not self.labelled and len(cells) == 1:
                    yield empty_line, [""]
                else:
                    self.irregularities.add("empty rows skipped", empty_line)
            empty_lines.clear()
            has_started = True
            yield number, cells

    # The columns of texts and of labels

    def _choose_columns(self, layout: Layout, columns: Columns) -> Layout:
        """Return the layout with the part that each column plays."""
        export, status_column = exports.identify_export(columns, layout.format, layout.export)
        if sheets.is_labelling_sheet(columns.names):  # a tool's columns in it are only copies
            export = None
            status_column = None
        reserved = _reserved_columns(columns, export, has_header=bool(layout.header_line))
        # A folder such as day=3 is constant in its shard, which would pass for a label.
        folder_keys = [key for key in map(column_key, self.partition) if key not in LABEL_NAMES]
        reserved += columns.named(folder_keys)
        label_columns = self._known_label_columns(columns, export)
        text_columns = self._text_columns(columns, reserved, label_columns)
        if not self.labelled:
            return replace(layout, text_columns=text_columns)
        if not label_columns:
            label_columns = [columns.guess_label(excluded=reserved + text_columns)]

        used_columns = text_columns + label_columns
        annotator_column = None
        if export:
            used_columns += reserved  # which include the status column
            annotator_column = min(columns.named(exports.ANNOTATOR_COLUMNS), default=None)
        self._warn_of_review_columns(columns, used_columns)
        return replace(
            layout,
            text_columns=text_columns,
            label_columns=label_columns,
            has_indicator_columns=_are_indicator_columns(columns, label_columns),
            export=export,
            status_column=status_column,
            annotator_column=annotator_column,
        )

    def _known_label_columns(self, columns: Columns, export: exports.Export | None) -> list[int]:
        """Return the label columns that the user named or the labelling tool fixes, if any."""
        if self.options.label_column:
            return [_find_label_column(columns, name) for name in self.options.label_column]
        if export and export.flatten:
            responses = _response_columns(columns)
            if not self.labelled:
                return responses
            # The task's own fields are never its labels, even if one is called "label".
            own_fields = [column for column in range(len(columns.names)) if column not in responses]
            return [columns.guess_label(excluded=own_fields)]
        if export and export.label_column:
            return columns.named([export.label_column])
        return []

    def _text_columns(
        self, columns: Columns, reserved: list[int], label_columns: list[int]
    ) -> list[int]:
        """Return the text columns that the user named, or else the one that looks like texts."""
        text_columns = [columns.find(name, "--text-column") for name in self.options.text_column]
        if not text_columns:
            text_columns = self._usual_text_columns(columns)
        if not text_columns:
            likely_labels = label_columns or columns.obvious_label()
            text_columns = [columns.guess_text(excluded=reserved + likely_labels)]
        shared = set(text_columns) & set(label_columns)
        if shared:
            raise KimCNNError(
                f"Texts and labels need a column each; got {columns.describe(shared.pop())} for "
                "both. Change --text-column or --label-column."
            )
        return text_columns

    def _usual_text_columns(self, columns: Columns) -> list[int]:
        """Return the model's own text columns, or none unless the file has them all."""
        names = self.options.usual_text_columns
        found = [columns.named([column_key(name)]) for name in names]
        if all(len(matches) == 1 for matches in found):
            return [column for (column,) in found]
        if len(names) > 1 and any(found):
            raise KimCNNError(
                f"The model was trained on the columns {list(names)}, and {self.path} has only "
                "some of them. Add the others, or choose with --text-column."
            )
        return []

    def _warn_of_review_columns(self, columns: Columns, used_columns: list[int]) -> None:
        """Warn of each unused column that seems to say whether a row's label is right."""
        for column, name in enumerate(columns.names):
            if column in used_columns or not re.fullmatch(_REVIEW_COLUMN, column_key(name)):
                continue
            values = sorted(set(columns.cells(column)))
            if len(values) in (2, 3):  # such as yes, no and unsure
                log.warning(
                    f"{self.path}: every row is used, although column {name!r} holds {values}. "
                    "If that column marks some labels as wrong, remove those rows."
                )


def _reserved_columns(
    columns: Columns, export: exports.Export | None, has_header: bool
) -> list[int]:
    """Return the columns that are never guessed to hold the texts: a tool's own, and overflow."""
    reserved = []
    if export:
        reserved += columns.named(exports.TOOL_COLUMNS)
    if export and export.flatten:
        reserved += _response_columns(columns)
    if has_header:
        reserved += columns.overflow()
    return reserved


def _response_columns(columns: Columns) -> list[int]:
    """Return the columns in which a flattened export has its annotators' labels."""
    prefix = exports.RESPONSES_FIELD
    return [column for column, name in enumerate(columns.names) if name.startswith(prefix)]


def _find_label_column(columns: Columns, name: str) -> int:
    """Return the column that `--label-column` names, preferring an export's question so named."""
    responses = columns.named([column_key(f"{exports.RESPONSES_FIELD}.{name}")])
    if responses:
        return responses[0]
    return columns.find(name, "--label-column")


def _are_indicator_columns(columns: Columns, label_columns: list[int]) -> bool:
    """Return whether there are several label columns, and one holds nothing but yes and no."""
    if len(label_columns) < 2:
        return False
    for column in label_columns:
        cells = columns.cells(column)
        if cells and all(parse_indicator(cell) is not None for cell in cells):
            return True
    return False
