"""Find the delimiter and the quoting of a CSV file, and parse its rows."""

import importlib.util
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kimcnn_tf.config import MAX_LINE
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import SAMPLE_ROWS, Row
from kimcnn_tf.files.layout import (
    FAMILIAR_NAMES,
    MAX_TITLE_ROWS,
    NO_DELIMITER,
    TEXT_NAMES,
    Dialect,
    FileOptions,
    column_key,
    column_keys,
)
from kimcnn_tf.files.opening import HEAD_SIZE, InputFile, first_lines

DELIMITERS = ",\t;|"  # on a tie the first wins
_DELIMITER_BY_NAME = {"tab": "\t", "\\t": "\t", "none": NO_DELIMITER}
_QUOTE_BY_QUOTING = {"single": "'", "none": None}  # any other quoting uses the double quote
_WELL_QUOTED = r'"(?:[^"]|"")*+"'
_ESCAPE_OR_QUOTE = re.compile(r'\\(["\\])|"')
_INNER_CR = re.compile(r"\r(?![\r\n]*\Z)")
_HIDDEN_CR = "\udffe"  # stands for a CR inside a line, at which Python's parser would stop
# Of the rows without a known header, a table's delimiter may cut this share to another width.
_MAX_MISFIT_SHARE = 0.1
_PUNCTUATION_MISFIT_SHARE = 0.5  # above this, the delimiter is just punctuation

# A second instance of Python's CSV parser, so that the user's program keeps its limit on a cell.
_spec: Any = importlib.util.find_spec("_csv")
_csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_LINE)


def read_csv(lines: Iterable[str], dialect: Dialect, source: str) -> Iterator[Row]:
    """Yield every row, with the line on which it starts. `source` names the file in messages."""
    parser = _parser(lines, dialect)
    line = 1
    try:
        for cells in parser:
            content = "".join(cells)
            if _HIDDEN_CR in content:
                cells = [cell.replace(_HIDDEN_CR, "\r") for cell in cells]
            yield line, cells, len(content)
            line = parser.line_num + 1
    except _csv.Error as error:
        raise KimCNNError(
            f"{source}, line {line}: a quoted cell must end with a quote before the next "
            f"delimiter, within {MAX_LINE:,} characters ({error}). Correct the row, or pass "
            "--quoting backslash or --quoting none."
        ) from None


def _parser(lines: Iterable[str], dialect: Dialect) -> Any:
    """Return Python's strict CSV parser, to which a lone CR and a lone backslash are text."""
    if dialect.escapes_bare_cells:  # double each backslash that escapes nothing, as in C:\temp
        escapes = re.compile(rf'(\\["\\\r\n{re.escape(dialect.delimiter)}])|\\')
        lines = (escapes.sub(lambda match: match[1] or r"\\", line) for line in lines)
    elif dialect.quoting == "backslash":
        lines = _with_standard_quotes(lines)
    return _csv.reader(
        (_INNER_CR.sub(_HIDDEN_CR, line) if "\r" in line else line for line in lines),
        delimiter=dialect.delimiter,
        quotechar=_QUOTE_BY_QUOTING.get(dialect.quoting, '"'),
        escapechar="\\" if dialect.escapes_bare_cells else None,
        skipinitialspace=dialect.skips_spaces,
        strict=True,
    )


def _with_standard_quotes(lines: Iterable[str]) -> Iterator[str]:
    """Undo the escapes inside quotes. Outside them, Spark and R write a backslash as it is."""
    is_quoted = False

    def respell(match: re.Match[str]) -> str:
        nonlocal is_quoted
        if not match[1]:
            is_quoted = not is_quoted
        elif is_quoted:
            return match[1].replace('"', '""')
        return match[0]

    return (_ESCAPE_OR_QUOTE.sub(respell, line) for line in lines)


def split_anywhere(line: str) -> list[str]:
    """Return the pieces of a line between any of the delimiters, to see if it is a header."""
    return re.split(f"[{DELIMITERS}]", line.strip())


class _Reading(NamedTuple):
    """The first rows in one dialect. A row that breaks the rules of quoting has no cells."""

    dialect: Dialect
    rows: list[list[str]]
    width: int  # the usual number of cells
    num_misfits: int  # rows of any other width

    @property
    def misfit_share(self) -> float:
        return self.num_misfits / max(len(self.rows), 1)


def sniff_dialect(file: InputFile, options: FileOptions, may_be_one_column: bool) -> Dialect:
    """Return the dialect in which the first rows are valid, and refuse a file that has two.

    `csv.Sniffer` is not used, because on prose it often picks a letter as the delimiter.
    """
    lines = first_lines(file.lines(sampling=True))
    delimiter = _given_delimiter(options) or _find_delimiter(
        file, lines, options, may_be_one_column
    )
    if options.quoting or delimiter != "\t":
        return _best_reading(lines, delimiter, options.quoting).dialect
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
    readings = sorted(even or readings, key=lambda each: each.misfit_share)
    known_keys = FAMILIAR_NAMES | {key for key in given_keys if not key.isdecimal()}
    for reading in readings:
        rows = reading.rows[: MAX_TITLE_ROWS if reading.width > 1 else 1]
        if any(len(row) > 1 and column_keys(row) & known_keys for row in rows):
            return reading.dialect.delimiter

    tables = [each for each in readings if each.width > 1]
    delimiters = [each.dialect.delimiter for each in tables]
    if "\t" in delimiters:  # a tab in most rows is no punctuation
        return "\t"
    if not tables or tables[0].misfit_share > _PUNCTUATION_MISFIT_SHARE:
        return NO_DELIMITER
    is_uneven = tables[0].misfit_share > _MAX_MISFIT_SHARE
    # In a sentence, a space follows each mark. The first lines may be a title.
    is_punctuated = not re.search(r'[,;|](?! )|"[, ] ?"', "".join(lines[len(lines) // 2 :]))
    if may_be_one_column and is_uneven and is_punctuated:
        return NO_DELIMITER
    if len(even) > 1 or (may_be_one_column and (is_uneven or is_punctuated)):
        rival = repr(delimiters[1]) if len(even) > 1 else "none"
        raise KimCNNError(
            f"{file} can be read in two ways, and has no header that settles it. Choose with "
            f"--delimiter {delimiters[0]!r} or --delimiter {rival}."
        )
    return delimiters[0]


def _best_reading(lines: list[str], delimiter: str, quoting: str | None = None) -> _Reading:
    """Return the reading with the fewest misfits. On a tie, standard quoting wins."""
    text = "".join(lines)
    between = re.escape(delimiter)
    if not quoting and re.match(rf"'\w+'{between}'\w+'", text):  # a header such as 'text','label'
        quoting = "single"
    if quoting == "backslash":
        return _backslash_reading(lines, delimiter)
    standard = _read(lines, Dialect(delimiter=delimiter, quoting=quoting or "double"))
    is_valid = _is_well_quoted(text, delimiter, inside_quotes='(?:[^"]|"")*+')
    if quoting or (is_valid and not standard.num_misfits):
        return standard
    if '\\"' in text and text.count('"') == text.count('\\"'):
        return _backslash_reading(lines, delimiter)

    readings = [standard]
    if not is_valid and f'{delimiter} "' in text and f"{delimiter} " in lines[0]:
        readings.insert(0, _read(lines, standard.dialect._replace(skips_spaces=True)))
    if "\\" in text:
        readings.append(_backslash_reading(lines, delimiter))
    has_cell_of_lines = any("\n" in cell for row in standard.rows for cell in row)
    if not _starts_quoted(lines, delimiter) and (delimiter == "\t" or not has_cell_of_lines):
        readings.append(_read(lines, Dialect(delimiter=delimiter, quoting="none")))
    if re.search(f"^'|{between}'", text, re.MULTILINE):
        readings.append(_read(lines, Dialect(delimiter=delimiter, quoting="single")))
    return min(readings, key=lambda reading: reading.num_misfits)


def _backslash_reading(lines: list[str], delimiter: str) -> _Reading:
    """Return the rows as Spark writes them, if they are valid so, or else as a database does."""
    text = "".join(lines)
    is_valid = _is_well_quoted(text, delimiter, inside_quotes=r'(?:[^"\\]|\\[\s\S])*+')
    reading = _read(lines, Dialect(delimiter=delimiter, quoting="backslash"))
    escaped = _read(lines, reading.dialect._replace(escapes_bare_cells=True))
    return reading if is_valid and reading.num_misfits <= escaped.num_misfits else escaped


def _is_well_quoted(text: str, delimiter: str, inside_quotes: str) -> bool:
    """Return whether quotes only enclose whole cells. The text may end inside the last one."""
    between = re.escape(delimiter)
    cell = rf'(?:"{inside_quotes}"|[^"{between}\n]*+)'
    return bool(re.fullmatch(rf'(?:{cell}(?:[{between}\r\n]|\Z))*+(?:"{inside_quotes})?', text))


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
    parser = _parser(lines, dialect)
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
