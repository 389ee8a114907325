"""Find the delimiter and the quoting of a CSV file, and parse its rows."""

from __future__ import annotations

import importlib.util
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kimcnn_tf.config import MAX_LINE
from kimcnn_tf.data.files.cells import SAMPLE_ROWS, Row
from kimcnn_tf.data.files.columns import are_repetitive
from kimcnn_tf.data.files.header import MAX_TITLE_ROWS
from kimcnn_tf.data.files.layout import NO_DELIMITER, Dialect, FileOptions, Notes
from kimcnn_tf.data.files.names import FAMILIAR_NAMES, TEXT_NAMES, column_key, column_keys
from kimcnn_tf.data.files.opening import HEAD_SIZE, InputFile, first_lines
from kimcnn_tf.errors import KimCNNError

DELIMITERS = ",\t;|"  # on a tie the first wins
_DELIMITER_BY_NAME = {"tab": "\t", "\\t": "\t", "none": NO_DELIMITER}
_QUOTE_BY_QUOTING = {"single": "'", "none": None}  # any other quoting uses the double quote
_WELL_QUOTED = r'"(?:[^"]|"")*+"'
_INNER_CR = re.compile(r"\r(?![\r\n]*\Z)")
_HIDDEN_CR = "\udffe"  # stands for a CR inside a line, at which Python's parser would stop
# Of the rows without a known header, a table's delimiter may cut this share to another width.
_MAX_MISFIT_SHARE = 0.1
_PUNCTUATION_MISFIT_SHARE = 0.5  # above this, the delimiter is just punctuation

# A second instance of Python's CSV parser, whose limit on a cell is then ours alone.
_spec: Any = importlib.util.find_spec("_csv")
_csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_LINE)


def read_csv(lines: Iterable[str], dialect: Dialect, source: str, notes: Notes) -> Iterator[Row]:
    """Yield every row, with the line on which it starts. `source` names the file in messages."""
    reader = _Reader(lines, dialect)
    parser = reader.parser
    line = 1
    try:
        for cells in parser:
            if reader.has_hidden_cr:
                cells = [cell.replace(_HIDDEN_CR, "\r") for cell in cells]
                reader.has_hidden_cr = False
            last_line = parser.line_num
            if last_line > line:
                notes.add("rows with a quoted cell over several lines", line)
            yield line, cells, sum(map(len, cells))
            line = last_line + 1
    except _csv.Error as error:
        raise KimCNNError(
            f"{source}, line {line}: a quoted cell must end with a quote before the next "
            f"delimiter, within {MAX_LINE:,} characters ({error}). Correct the row, or pass "
            "--quoting backslash or --quoting none."
        ) from None


class _Reader:
    """Python's strict CSV parser, which here takes a lone CR and a lone backslash for text."""

    def __init__(self, lines: Iterable[str], dialect: Dialect) -> None:
        self.has_hidden_cr = False
        has_escapes = dialect.quoting == "backslash"
        if has_escapes:  # double each backslash that escapes nothing, as in C:\temp
            escapes = re.compile(rf'(\\["\\\r\n{re.escape(dialect.delimiter)}])|\\')
            lines = (escapes.sub(lambda match: match[1] or r"\\", line) for line in lines)
        self.parser = _csv.reader(
            self._hide_inner_crs(lines),
            delimiter=dialect.delimiter,
            quotechar=_QUOTE_BY_QUOTING.get(dialect.quoting, '"'),
            escapechar="\\" if has_escapes else None,
            skipinitialspace=dialect.skips_spaces,
            strict=True,
        )

    def _hide_inner_crs(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            if "\r" in line and "\r" in line.rstrip("\r\n"):
                line = _INNER_CR.sub(_HIDDEN_CR, line)
                self.has_hidden_cr = True
            yield line


def split_anywhere(line: str) -> list[str]:
    """Return the pieces of a line between any of the delimiters, to see if it is a header."""
    return re.split(f"[{DELIMITERS}]", line.strip())


class _Reading(NamedTuple):
    """The first rows in one dialect. A row that breaks the rules of quoting has no cells."""

    dialect: Dialect
    rows: list[list[str]]
    width: int  # the usual number of cells
    num_misfits: int  # rows of any other width


def sniff_dialect(file: InputFile, options: FileOptions, may_be_one_column: bool) -> Dialect:
    """Return the dialect in which the first rows are valid, and refuse a file that has two.

    `csv.Sniffer` is not used, because on prose it often picks a letter as the delimiter.
    """
    lines = first_lines(file.lines(sampling=True))
    delimiter = _given_delimiter(options) or _find_delimiter(
        file, lines, options, may_be_one_column
    )
    if options.quoting:
        return Dialect(delimiter=delimiter, quoting=options.quoting)
    if delimiter != "\t":
        return _best_reading(lines, delimiter).dialect
    # Many programs write tabs without any quoting, so the first quote matters wherever it is.
    if not any('"' in line for line in lines):
        later_lines = itertools.dropwhile(lambda line: '"' not in line, file.lines(sampling=True))
        lines += first_lines(later_lines)
    return _tab_dialect(file, lines)


def _given_delimiter(options: FileOptions) -> str | None:
    if not options.delimiter:
        return "\t" if options.format == "tsv" else None
    delimiter = _DELIMITER_BY_NAME.get(options.delimiter, options.delimiter)
    if len(delimiter) > 1 or delimiter in "\"'\\\r\n":
        raise KimCNNError(
            "--delimiter must be one character, tab or none, and not a quote, a backslash or a "
            f"line break; got {delimiter!r}."
        )
    return delimiter


def _find_delimiter(
    file: InputFile, lines: list[str], options: FileOptions, may_be_one_column: bool
) -> str:
    """Return the delimiter that gives a known header, or else the one that gives even rows."""
    text = "".join(lines).lstrip()
    given_keys = column_keys([*options.text_column, *options.usual_text_columns])
    first_key = column_key(text.partition("\n")[0].partition("\r")[0])
    if may_be_one_column and first_key in given_keys.union(TEXT_NAMES):
        return NO_DELIMITER

    candidates = [delimiter for delimiter in DELIMITERS if delimiter in text]
    if re.match(r'"[^"]*" "', text):  # as R writes a table
        candidates.append(" ")
    readings = [_best_reading(lines, delimiter, options.quoting) for delimiter in candidates]
    even = [each for each in readings if each.width > 1 and not each.num_misfits]
    readings = sorted(even or readings, key=lambda each: each.num_misfits / len(each.rows or [0]))
    known_keys = FAMILIAR_NAMES | {key for key in given_keys if not key.isdecimal()}
    for reading in readings:
        rows = reading.rows[: MAX_TITLE_ROWS if reading.width > 1 else 1]
        if any(len(row) > 1 and column_keys(row) & known_keys for row in rows):
            return reading.dialect.delimiter

    tables = [each for each in readings if each.width > 1]
    if not tables or (may_be_one_column and _are_plain_sentences(lines)):
        return NO_DELIMITER
    delimiters = [each.dialect.delimiter for each in tables]
    if "\t" in delimiters:  # a tab in most rows is no punctuation
        return "\t"
    misfit_share = tables[0].num_misfits / len(tables[0].rows)
    if misfit_share > _PUNCTUATION_MISFIT_SHARE:
        return NO_DELIMITER
    if len(even) > 1 or (may_be_one_column and misfit_share > _MAX_MISFIT_SHARE):
        rival = repr(delimiters[1]) if len(even) > 1 else "none"
        raise KimCNNError(
            f"{file} can be read in two ways, and has no header that settles it. Choose with "
            f"--delimiter {delimiters[0]!r} or --delimiter {rival}."
        )
    return delimiters[0]


def _are_plain_sentences(lines: list[str]) -> bool:
    """Return whether each comma is punctuation: before a space, and cutting off no id or class."""
    lines = [line.strip() for line in lines if line.strip()]
    later_lines = lines[len(lines) // 2 :]  # the earlier ones may be a title
    if any(re.search(r',(?! )|[\t;|]|", |" "', line) for line in later_lines):
        return False
    rows = [line.split(", ") for line in lines]
    if len({len(row) for row in rows}) > 1:
        return True
    first_cells = [row[0] for row in rows[1:] or rows]
    last_cells = [row[-1] for row in rows[1:] or rows]
    is_numbered = "".join(first_cells).isdigit() or "".join(last_cells).isdigit()
    is_labelled = are_repetitive(last_cells) and " " not in "".join(last_cells)
    return not (is_numbered or is_labelled)


def _best_reading(lines: list[str], delimiter: str, quoting: str | None = None) -> _Reading:
    """Return the reading with the fewest misfits. On a tie, standard quoting wins."""
    text = "".join(lines)
    standard = _read(lines, Dialect(delimiter=delimiter, quoting=quoting or "double"))
    if quoting:
        return standard
    between = re.escape(delimiter)
    if re.match(rf"'\w+'{between}'\w+'", text):  # a header such as 'text','label'
        return _read(lines, Dialect(delimiter=delimiter, quoting="single"))
    cell = rf'(?:{_WELL_QUOTED}|[^"{between}\n]*+)'
    unfinished_cell = '"(?:[^"]|"")*+'  # the first lines may end inside one
    is_valid = re.fullmatch(rf"(?:{cell}(?:[{between}\r\n]|\Z))*+(?:{unfinished_cell})?", text)
    if is_valid and not standard.num_misfits:
        return standard
    if '\\"' in text and text.count('"') == text.count('\\"'):
        return _read(lines, Dialect(delimiter=delimiter, quoting="backslash"))
    if not is_valid and f'{delimiter} "' in text and f"{delimiter} " in lines[0]:
        spaced = _read(lines, standard.dialect._replace(skips_spaces=True))
        if spaced.num_misfits <= standard.num_misfits:
            return spaced

    others = []
    if "\\" in text:
        others.append("backslash")
    has_cell_of_lines = any("\n" in cell for row in standard.rows for cell in row)
    if not _starts_quoted(lines, delimiter) and (delimiter == "\t" or not has_cell_of_lines):
        others.append("none")
    if re.search(f"^'|{between}'", text, re.MULTILINE):
        others.append("single")
    rivals = [_read(lines, Dialect(delimiter=delimiter, quoting=style)) for style in others]
    return min([standard, *rivals], key=lambda reading: reading.num_misfits)


def _tab_dialect(file: InputFile, lines: list[str]) -> Dialect:
    """Return how a tab-separated file is quoted, and refuse it if its quotes may be text."""
    best = _best_reading(lines, "\t")
    unquoted = _read(lines, Dialect(delimiter="\t", quoting="none"))
    has_rival = unquoted.num_misfits <= best.num_misfits and unquoted.rows != best.rows
    if best.dialect.quoting != "double" or not has_rival or _starts_quoted(lines, "\t"):
        return best.dialect
    cells = [cell for row in unquoted.rows for cell in row if '"' in cell]
    if all(re.fullmatch(_WELL_QUOTED, cell) for cell in cells):
        if any('""' in cell for cell in cells):  # only a CSV writer doubles a quote
            return best.dialect
    elif any(re.fullmatch(r'[^"]+("[^"]+)+', cell) for cell in cells):  # and none leaves one bare
        return unquoted.dialect
    raise KimCNNError(
        f"{file} is tab-separated, and the quotes in {cells[0]!r:.60} may either enclose a cell or "
        "be part of its text. Choose with --quoting double or --quoting none."
    )


def _starts_quoted(lines: list[str], delimiter: str) -> bool:
    """Return whether every cell of the first line is in quotes."""
    return all(
        re.fullmatch(_WELL_QUOTED, cell) for cell in "".join(lines[:1]).strip().split(delimiter)
    )


def _read(lines: list[str], dialect: Dialect) -> _Reading:
    parser = _Reader(lines, dialect).parser
    may_be_cut = len(lines) >= SAMPLE_ROWS or sum(map(len, lines)) > HEAD_SIZE
    rows: list[list[str]] = []
    while parser.line_num < len(lines):
        try:
            cells = next(parser)
        except _csv.Error:
            if not (may_be_cut and parser.line_num == len(lines)):
                rows.append([])
            continue
        if len(cells) > 1 or "".join(cells).strip():
            rows.append(cells)
    widths = Counter(len(row) for row in rows if row)
    width = max(widths, key=lambda each: (widths[each], each > 1), default=1)
    return _Reading(dialect=dialect, rows=rows, width=width, num_misfits=len(rows) - widths[width])
