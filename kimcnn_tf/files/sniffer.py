"""Decide a file's format, header and column names. Nothing here logs, or keeps any state."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kimcnn_tf.config import MAX_COLUMNS
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files import delimited, json_records
from kimcnn_tf.files.cells import BATCH_BYTES, SAMPLE_ROWS, Row, remove_guard, to_text
from kimcnn_tf.files.columns import are_prose, are_repetitive, have_letters, sampled
from kimcnn_tf.files.layout import (
    FAMILIAR_NAMES,
    JSON_FORMATS,
    LABEL_NAMES,
    MAX_TITLE_ROWS,
    TEXT_NAMES,
    FileOptions,
    Layout,
    column_key,
    column_keys,
    is_guarded,
    is_labelling_sheet,
)
from kimcnn_tf.files.mail import ENVELOPE, is_mail, mailbox_error, read_mail
from kimcnn_tf.files.opening import FORMAT_BY_MAGIC, FORMAT_BY_SUFFIX, InputFile
from kimcnn_tf.progress import require_package

_FORMAT_LINES = 20  # this many filled lines are enough to tell one text format from another
_JSON_START = r'\s*\[?\s*\{\s*"'  # an object, alone or in an array
_SIGN_OF_FASTTEXT = re.compile(r"(?<!\S)__label__\S", re.IGNORECASE)
_PREFIXED_WORD = re.compile(r"(_*[A-Za-z]+[_:#=]+)[^\s,;|]+ ")
_LEADING_FASTTEXT_LABEL = re.compile(r"^__label__[^\s,;|]+ ")
# A comma or semicolon after a label only separates it from the text or from the next label.
_FASTTEXT_LABEL = re.compile(
    r"(?<![^\s,;])__label__(\S+?)(?:\s*[,;](?=\s|$|__label__)|(?=\s|$))", re.IGNORECASE
)

Sample = Sequence[Sequence[str]]  # a table's first rows that are not empty, as stripped strings

_MAX_NAME_WORDS = 4  # a longer cell is a text, not a column's name
_MAX_NAME_LENGTH = 40  # likewise, for scripts without spaces
_MIN_CELLS_TO_REPEAT = 4  # in a shorter column, even classes need not repeat
_MIN_CLASS_ROWS = 3  # a known name is a class only if this many other rows have it
_CAPTION = re.compile(r"(#+|//) \w.*|.*\w:")  # as in "# exported today" or "Exported:"
TOTAL_CONTEXT = 20  # a total is judged beside this many of a table's last rows
_MAX_TOTALS = 3
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_TOTAL = re.compile(r"(grand )?(totale?s?|sum|summe|gesamt|count|итого|合計|总计)[\d\W]*", re.I)
_QUALTRICS_IMPORT_ID = re.compile(r"\{\W*ImportId")  # as in {"ImportId":"QID1"}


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


def raw_rows(file: InputFile, layout: Layout, sampling: bool = False) -> Iterator[Row]:
    """Return all that a format's reader gives: titles and headers too, and JSON as records."""
    if layout.dialect:
        return delimited.read_csv(file.lines(sampling), layout.dialect, str(file))
    if layout.tool and layout.is_flattened:
        records = raw_rows(file, Layout(format=layout.format), sampling)
        return json_records.flatten(records, layout.tool, str(file))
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
        says_lines = (options.format or file.suffix) in ("jsonl", "ndjson")
        file_format = "json" if json_records.is_one_value(file, says_lines) else "jsonl"
    if file_format in ("json", "parquet", "xlsx"):
        file.store()
    if needs_labels and file_format == "mail":
        raise unlabelled_mail_error(file)
    if needs_labels and file_format == "lines":
        raise KimCNNError(f"{file} must have labels, and --format lines has none. Leave that out.")
    return file_format


def _detect_format(file: InputFile, options: FileOptions, needs_labels: bool) -> str:
    declared = FORMAT_BY_SUFFIX.get(file.suffix)
    if declared and declared != "csv":
        return declared
    if file.suffix == "mbox" or (file.suffix != "eml" and re.match(ENVELOPE, file.first_text())):
        raise mailbox_error(file)
    if is_mail(file):
        return "mail"
    start = next(file.text_blocks(sampling=True))
    if file.suffix in ("yml", "yaml"):
        raise KimCNNError(f"{file} is YAML, which is not read. Convert it to CSV or JSON Lines.")
    if re.match(_JSON_START, start):
        return "jsonl"
    lines = [line.strip() for line in re.split("[\r\n]", start) if line.strip()][:_FORMAT_LINES]
    if is_fasttext(lines, named_as_table=bool(declared)):
        return "fasttext"
    if needs_labels and not declared and (prefix := _other_label_prefix(lines)):
        raise KimCNNError(
            f"fastText's labels must start with __label__; those of {file} seem to start with "
            f"{prefix!r}. Replace that prefix, or pass --format csv if the file is a table."
        )

    first_cells = delimited.split_anywhere("".join(lines[:1]))
    are_names = len(first_cells) > 1 and all(len(cell.split()) < 3 for cell in first_cells)
    expected_keys = column_keys(["text", *options.usual_text_columns])
    has_header = are_names and column_keys(first_cells) & expected_keys
    has_numbered_column = any(name.isdecimal() for name in options.usual_text_columns)
    is_table = has_header or (has_numbered_column and len(first_cells) > 1)
    if declared or needs_labels or options.text_column or options.header or is_table:
        return "csv"
    return "lines"


def _other_label_prefix(lines: Sequence[str]) -> str | None:
    """Return what starts each line's first word, if that is a prefix such as "__class__"."""
    prefixes = {match and match[1] for match in map(_PREFIXED_WORD.match, lines)}
    return prefixes.pop() if len(prefixes) == 1 else None


def _sample(file: InputFile, layout: Layout) -> list[Row]:
    """Return the first raw rows. A pipe's start may end inside a row, which is then no error."""
    rows = []
    size = 0
    try:
        for row in itertools.islice(raw_rows(file, layout, sampling=True), SAMPLE_ROWS):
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
    if is_guarded(names):
        names = list(map(remove_guard, names))
    if body and all(len(row) == len(names) + 1 and sampled(row[0]).isdigit() for row in body):
        is_quoted = layout.dialect and file.first_text().startswith('"')
        if is_quoted:  # as R writes a table, whose row numbers have no name
            names = ["", *names]
    rows = [[*cells, *[""] * len(names)][: len(names)] for cells in body]
    doubts = (start.doubt,) if start.doubt else ()
    return Sniffed(layout=replace(layout, names=names, doubts=doubts), rows=rows)


def _sniff_records(file: InputFile, layout: Layout, labelled: bool) -> Sniffed:
    """Name a column after each field that any record has. A pipe shows only its first records."""
    sample = _sample(file, layout)
    first = sample[0][1] if sample else {}
    if labelled and (tool := json_records.nesting_tool(first)) and not is_labelling_sheet([*first]):
        layout = replace(layout, tool=tool, is_flattened=True)
        sample = _sample(file, layout)
    if not file.is_pipe:
        sample = json_records.with_new_fields(raw_rows(file, layout), sample)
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


class TableStart(NamedTuple):
    """Where in the sample the header is, if there is one, and where the rows below it start."""

    header: int | None
    body: int
    doubt: str | None = None


def find_table_start(sample: Sample, options: FileOptions) -> TableStart:
    """Return the start of a table. Its first row is the header, unless it cannot be one."""
    if options.header is False:
        return TableStart(header=None, body=0)
    if qualtrics_start := _find_qualtrics_header(sample):
        return qualtrics_start
    requested = column_keys([*options.text_column, *options.label_column])
    requested = {key for key in requested if not key.isdecimal()}
    expected = requested | column_keys(options.usual_text_columns) | {"text", "id"}
    known = _find_known_header(sample, expected)
    if known == 0:
        return TableStart(header=0, body=1)

    first = _count_titles(sample)
    if len(sample) > first + _MIN_CELLS_TO_REPEAT:  # a title may be as wide as the table
        following, later = sample[first + 1], sample[first + 2 :]
        is_data = _resembles(sample[first], later) or _resembles(following, later)
        first += _contrasts_with(following, later) and not (is_data or options.header)
    is_narrow = len(sample[0]) < len(sample[len(sample) // 2])
    if known:
        keys = column_keys(sample[known])
        is_below_title = keys <= FAMILIAR_NAMES and not _resembles(sample[0], sample[1:])
        if first or requested & keys or is_below_title:
            return TableStart(header=known, body=known + 1)
        if _count_known_names(sample[0], sample[1:], expected):
            return TableStart(header=0, body=1)
    if options.header:
        header = first if is_narrow or not _resembles(sample[first], sample[first + 1 :]) else 0
        return TableStart(header=header, body=header + 1)

    row = sample[first]
    below = sample[first + 1 :]
    if _contrasts_with(row, below):
        return TableStart(header=first, body=first + 1)
    if _resembles(row, below):
        # What looks like a title in a full row may be an id whose text is empty.
        return TableStart(header=None, body=first if is_narrow else 0)
    if any(map(_is_sentence, row)):
        doubt = f"the row {list(row)!r:.200} is read as data. If it is the header, pass --header."
        return TableStart(header=None, body=first if is_narrow else 0, doubt=doubt)
    doubt = f"the row {list(row)!r:.200} is read as the header. If it is data, pass --no-header."
    is_familiar = not known and column_keys(row) <= FAMILIAR_NAMES
    return TableStart(header=first, body=first + 1, doubt=None if is_familiar else doubt)


def _find_qualtrics_header(sample: Sample) -> TableStart | None:
    """Return the start of a Qualtrics export, or None for any other table.

    Below the names it has a row of questions and, in a CSV file, a row of import ids.
    """
    for index, row in enumerate(sample[2:MAX_TITLE_ROWS]):
        if all(_QUALTRICS_IMPORT_ID.match(cell) for cell in row if cell):
            return TableStart(header=index, body=index + 3)
    for index, (names, questions) in enumerate(itertools.pairwise(sample[:MAX_TITLE_ROWS])):
        if ("ResponseId", "Response ID") in zip(names, questions, strict=False):
            return TableStart(header=index, body=index + 2)
    return None


def _count_titles(sample: Sample) -> int:
    """Return how many of the first rows lie above the block of rows that are alike.

    A row with one cell is a title. So are a comment, a caption such as "Exported:" and a row with
    fewer cells than the table's, if a header follows them.
    """
    counts = [sum(map(bool, row)) for row in sample]
    usual = sorted(counts)[len(sample) * 3 // 4]
    num_titles = 0
    for index, row in enumerate(sample[:MAX_TITLE_ROWS]):
        is_lone = counts[index] == 1 < usual and (usual > 2 or row[0])  # pandas writes ",review"
        is_caption = usual > 1 and _CAPTION.fullmatch(row[0]) and not row[-1].endswith(":")
        if is_lone and index == num_titles:
            num_titles += 1
        elif not (is_caption or counts[index] < usual or len(row) != len(sample[len(sample) // 2])):
            below = sample[index + 1 :]
            is_data = _resembles(row, below) or any(map(_is_sentence, row))
            return index if _contrasts_with(row, below) or not is_data else num_titles
    return num_titles if num_titles < min(len(sample), MAX_TITLE_ROWS) else 0


def count_totals(last_rows: Sequence[Sequence[Any]], num_rows: int) -> int:
    """Return how many of the last of a table's `num_rows` rows sum up those above them.

    Each has a caption and numbers that no row above has. The first says that it is a total, or
    gives the number of those rows in a column of words.
    """
    rows = [list(map(sampled, cells)) for cells in last_rows]
    for count in range(min(_MAX_TOTALS, len(rows) - _MIN_CELLS_TO_REPEAT), 0, -1):
        above, totals = rows[:-count], rows[-count:]
        if not all(_is_caption_with_numbers(row, above) for row in totals):
            continue
        first = totals[0]
        counts_rows = any(
            cell == str(num_rows - count)
            and not re.search(r"\d", "".join(_cells_below(first, above, i)))
            for i, cell in enumerate(first)
        )
        if counts_rows or _TOTAL.fullmatch(next(filter(None, first))):
            return count
    return 0


def _is_caption_with_numbers(row: Sequence[str], above: Sample) -> bool:
    filled = list(filter(None, row))
    is_like_above = any(cell in _cells_below(row, above, i) for i, cell in enumerate(row))
    has_numbers = all(re.match(r"\W*\d", cell) for cell in filled[1:])
    return bool(filled) and has_numbers and not (is_like_above or _is_sentence(filled[0]))


def _find_known_header(sample: Sample, expected: set[str]) -> int | None:
    """Return the first row with the most known names, since a title may have one, such as "ID"."""
    best = None
    most = 0
    for index, row in enumerate(sample[:MAX_TITLE_ROWS]):
        below = sample[index + 1 :]
        count = _count_known_names(row, below, expected)
        if count > most and not (index and _resembles(row, below)):
            best = index
            most = count
    return best


def _count_known_names(row: Sequence[str], below: Sample, expected: set[str]) -> int:
    """Count a row's known names that are not classes. One alone counts only if it is expected."""
    keys = set()
    for column, cell in enumerate(row):
        if column_key(cell) in FAMILIAR_NAMES or column_key(cell) in expected:
            cells = _cells_below(row, below, column)
            if cells.count(cell) < _MIN_CLASS_ROWS or not are_repetitive(cells):
                keys.add(column_key(cell))
    return len(keys) if len(keys) > 1 else len(keys & expected)


def _contrasts_with(row: Sequence[str], below: Sample) -> bool:
    """Return whether a row has pandas' names 0, 1, …, or a name that is unlike its column."""
    names = [cell for cell in row if cell]
    if names == [str(number) for number in range(len(names))]:
        return len(names) > 1 or have_letters(_cells_below(row, below, len(row) - 1))
    columns = [(cell, _cells_below(row, below, column)) for column, cell in enumerate(row)]
    if any(column_key(cell) in TEXT_NAMES and are_prose(cells) for cell, cells in columns):
        return True
    has_word_over_numbers = any(
        have_letters([cell]) and cells and not have_letters(cells) for cell, cells in columns
    )
    return has_word_over_numbers and not _resembles(row, below)


def _resembles(row: Sequence[str], below: Sample) -> bool:
    """Return whether a row has a class of its column, or a number or an id like those below it."""
    for column, cell in enumerate(row):
        cells = _cells_below(row, below, column)
        is_class = cell in cells and (are_repetitive(cells) or len(cells) < _MIN_CELLS_TO_REPEAT)
        is_number = bool(_NUMBER.fullmatch(cell)) and not have_letters(cells)
        if is_class or is_number or (_shape(cell) != cell and _shape(cell) in map(_shape, cells)):
            return True
    return False


def _is_sentence(cell: str) -> bool:
    is_long = len(cell) > _MAX_NAME_LENGTH or len(cell.split()) > _MAX_NAME_WORDS
    return is_long or bool(re.search(r", |[!?。！？]$|\w{4}\.$", cell))


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "#", cell)


def _cells_below(row: Sequence[str], below: Sample, column: int) -> list[str]:
    """Return a column's filled cells, but for copies of the row, which joined files have."""
    others = (other for other in below if column < len(other) and other != row)
    return [other[column] for other in others if other[column]]
