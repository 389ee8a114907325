"""Decide a file's format, header and column names. Nothing here logs, or keeps any state."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kimcnn_tf.config import MAX_COLUMNS
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files import annotation_tools, delimited, json_records
from kimcnn_tf.files.cells import BATCH_BYTES, SAMPLE_ROWS, Row, to_text
from kimcnn_tf.files.columns import sampled
from kimcnn_tf.files.header import find_table_start
from kimcnn_tf.files.layout import JSON_FORMATS, FileOptions, Layout, Notes
from kimcnn_tf.files.mail import read_mail
from kimcnn_tf.files.names import LABEL_NAMES, column_keys, has_predictions, is_labelling_sheet
from kimcnn_tf.files.opening import FORMAT_BY_MAGIC, FORMAT_BY_SUFFIX, InputFile
from kimcnn_tf.files.text_tables import remove_guard
from kimcnn_tf.startup import require_package

_FORMAT_LINES = 20  # this many filled lines are enough to tell one text format from another
_JSON_START = r'\s*\[?\s*\{\s*"'  # an object, alone or in an array
_MBOX_START = r"From \S+ .*\d\d:\d\d.*\n[\w-]+: "
_SIGN_OF_FASTTEXT = re.compile(r"(?<!\S)__label__\S", re.IGNORECASE)
_LEADING_FASTTEXT_LABEL = re.compile(r"^__label__[^\s,;|]+ ")
# A comma or semicolon after a label only separates it from the text or from the next label.
_FASTTEXT_LABEL = re.compile(
    r"(?<![^\s,;])__label__(\S+?)(?:\s*[,;](?=\s|$|__label__)|(?=\s|$))", re.IGNORECASE
)


class Sniffed(NamedTuple):
    """A file's layout before any column is chosen, and its first rows, each as wide as it."""

    layout: Layout
    rows: list[list[Any]]


def sniff(file: InputFile, options: FileOptions, labelled: bool) -> Sniffed:
    """Return how a file is laid out. The user's options outrank whatever is detected."""
    label_keys = column_keys(options.label_column or LABEL_NAMES)
    needs_labels = labelled and label_keys.isdisjoint(column_keys(file.partition))
    layout = Layout(format=_sniff_format(file, options, needs_labels))
    if layout.format == "csv":
        dialect = delimited.sniff_dialect(file, options, may_be_one_column=not needs_labels)
        return _sniff_grid(file, replace(layout, dialect=dialect), options)
    if layout.format == "xlsx":
        require_package("python_calamine", f"{file} is a workbook, which")
        from kimcnn_tf.files.workbook import choose_sheet

        return _sniff_grid(file, replace(layout, sheet=choose_sheet(file, options.sheet)), options)
    if layout.format in JSON_FORMATS:
        return _sniff_records(file, layout, labelled)
    if layout.format == "parquet":
        require_package("pyarrow", f"{file} is Parquet, which")
        from kimcnn_tf.files.parquet import open_parquet

        with open_parquet(file) as parquet:
            names = parquet.schema_arrow.names
        _check_width(file, len(names))
    else:
        names = ["text", "label"] if layout.format == "fasttext" else ["text"]
    layout = replace(layout, names=names)
    return Sniffed(layout=layout, rows=[list(cells) for _, cells, _ in _sample(file, layout)])


def raw_rows(
    file: InputFile, layout: Layout, notes: Notes, sampling: bool = False
) -> Iterator[Row]:
    """Return all that a format's reader gives: titles and headers too, and JSON as records."""
    if layout.dialect:
        return delimited.read_csv(file.lines(sampling), layout.dialect, str(file), notes)
    if layout.tool and layout.is_flattened:
        records = raw_rows(file, Layout(format=layout.format), notes, sampling)
        return annotation_tools.flatten(records, layout.tool, str(file))
    if layout.format == "jsonl":
        return json_records.read_json_lines(file.lines(sampling), str(file))
    if layout.format == "json":
        return json_records.read_json(file)
    if layout.format == "parquet":
        from kimcnn_tf.files import parquet

        return parquet.read_cells(file, positions=None, spell_others=False)
    if layout.sheet:
        from kimcnn_tf.files.workbook import read_sheet

        return read_sheet(file, layout.sheet)
    if layout.format == "mail":
        text = read_mail(file)
        return iter([(1, [text], len(text))])
    lines = enumerate(file.lines(sampling), start=1)
    if layout.format == "fasttext":
        return ((number, _fasttext_cells(line), len(line)) for number, line in lines)
    return ((number, [line.rstrip("\r\n")], len(line)) for number, line in lines)


def is_fasttext(lines: Sequence[str], named_as_table: bool = False) -> bool:
    """Return whether most lines have a `__label__`.

    In a file that is `named_as_table`, it must start the line, and no delimiter may follow it.
    """
    pattern = _LEADING_FASTTEXT_LABEL if named_as_table else _SIGN_OF_FASTTEXT
    return sum(bool(pattern.search(line)) for line in lines) > len(lines) / 2


def unlabelled_mail_error(file: InputFile) -> KimCNNError:
    """Return the error for an e-mail that should have a label, but is in no class's folder."""
    return KimCNNError(
        f"An e-mail takes its label from its folder; {file} is in no class's folder. Make a "
        "folder for each class, and name the folder that holds them."
    )


def _fasttext_cells(line: str) -> list[Any]:
    return [_FASTTEXT_LABEL.sub("", line).strip(), _FASTTEXT_LABEL.findall(line) or None]


def _sniff_format(file: InputFile, options: FileOptions, needs_labels: bool) -> str:
    """Return the format that a flag gives, or else the content, or else the suffix."""
    file_format = options.format or FORMAT_BY_MAGIC.get(file.start()[:4])
    has_dialect = options.delimiter or options.quoting
    if file_format == "tsv" or (has_dialect and not file_format):
        file_format = "csv"
    file_format = file_format or _detect_format(file, options, needs_labels)
    if file_format in JSON_FORMATS:
        file_format = "json" if json_records.is_one_value(file) else "jsonl"
    if file_format in ("json", "parquet", "xlsx"):
        file.store()
    if needs_labels and file_format == "mail":
        raise unlabelled_mail_error(file)
    if needs_labels and file_format == "lines":
        raise KimCNNError(f"{file} must have labels, and --format lines has none. Leave that out.")
    return file_format


def _detect_format(file: InputFile, options: FileOptions, needs_labels: bool) -> str:
    declared = FORMAT_BY_SUFFIX.get(file.suffix)
    if file.suffix == "eml":
        return "mail"
    if declared and declared != "csv":
        return declared
    start = next(file.text_blocks(sampling=True))
    if file.suffix == "mbox" or re.match(_MBOX_START, start):
        raise KimCNNError(
            f"{file} is an mbox mailbox, which is not read. Save its messages as .eml files."
        )
    if file.suffix in ("yml", "yaml"):
        raise KimCNNError(f"{file} is YAML, which is not read. Convert it to CSV or JSON Lines.")
    if re.match(_JSON_START, start):
        return "jsonl"
    lines = [line.strip() for line in re.split("[\r\n]", start) if line.strip()][:_FORMAT_LINES]
    if is_fasttext(lines, named_as_table=bool(declared)):
        return "fasttext"

    first_cells = delimited.split_anywhere("".join(lines[:1]))
    are_names = len(first_cells) > 1 and all(len(cell.split()) < 3 for cell in first_cells)
    expected_keys = column_keys(["text", *options.usual_text_columns])
    has_header = are_names and column_keys(first_cells) & expected_keys
    has_numbered_column = any(name.isdecimal() for name in options.usual_text_columns)
    is_table = has_header or (has_numbered_column and len(first_cells) > 1)
    if declared or needs_labels or options.text_column or options.header or is_table:
        return "csv"
    return "lines"


def _sample(file: InputFile, layout: Layout) -> list[Row]:
    """Return the first raw rows. A pipe's start may end inside a row, which is then no error."""
    rows = []
    size = 0
    try:
        for row in itertools.islice(raw_rows(file, layout, Notes(), sampling=True), SAMPLE_ROWS):
            rows.append(row)
            size += row[2]
            if size > BATCH_BYTES:
                break
    except KimCNNError:
        if not (file.is_pipe and rows):
            raise
    return rows


def _sniff_grid(file: InputFile, layout: Layout, options: FileOptions) -> Sniffed:
    """Name the columns after the header, if there is one."""
    raw = _sample(file, layout)
    _check_width(file, max((len(cells) for _, cells, _ in raw), default=0))
    filled = [(line, cells) for line, cells, _ in raw if any(map(sampled, cells))]
    if not filled:
        return Sniffed(layout=replace(layout, names=[""] if raw else []), rows=[])
    start = find_table_start([list(map(sampled, cells)) for _, cells in filled], options)
    if start.header is None:
        names = [""] * statistics.median_high(len(cells) for _, cells in filled[start.body :])
        layout = replace(layout, first_line=filled[start.body][0])
    else:
        header_line, header = filled[start.header]
        names = list(map(to_text, header))
        last_header_line, _ = filled[start.body - 1]
        layout = replace(layout, header_line=header_line, first_line=last_header_line + 1)
    body = [cells for line, cells in filled if line >= layout.first_line]
    if has_predictions(names):
        names = list(map(remove_guard, names))
    if body and all(len(row) == len(names) + 1 and sampled(row[0]).isdigit() for row in body):
        is_quoted = layout.dialect and file.start().startswith(b'"')
        if is_quoted:  # as R writes a table, whose row numbers have no name
            names = ["", *names]
    rows = [[*cells, *[""] * len(names)][: len(names)] for cells in body]
    doubts = (start.doubt,) if start.doubt else ()
    return Sniffed(layout=replace(layout, names=names, doubts=doubts), rows=rows)


def _sniff_records(file: InputFile, layout: Layout, labelled: bool) -> Sniffed:
    """Name a column after each field that any record has. A pipe shows only its first records."""
    sample = _sample(file, layout)
    first = sample[0][1] if sample else {}
    if (
        labelled
        and (tool := annotation_tools.nesting_tool(first))
        and not is_labelling_sheet([*first])
    ):
        layout = replace(layout, tool=tool, is_flattened=True)
        sample = _sample(file, layout)
    if not file.is_pipe:
        sample = json_records.with_new_fields(raw_rows(file, layout, Notes()), sample)
    names = list(dict.fromkeys(name for _, record, _ in sample for name in record))
    _check_width(file, len(names))
    rows = [list(map(record.get, names)) for _, record, _ in sample]
    return Sniffed(layout=replace(layout, names=names), rows=rows)


def _check_width(file: InputFile, num_columns: int) -> None:
    if num_columns > MAX_COLUMNS:
        raise KimCNNError(
            f"A table may have {MAX_COLUMNS:,} columns; {file} has more. "
            "Keep only those that you need."
        )
