"""CSV and its relatives: deciding the dialect, and reading by it."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kimcnn_tf.data.files.columns import repeats
from kimcnn_tf.data.files.lines import MAX_LINE, Line
from kimcnn_tf.data.files.table import SAMPLE_ROWS, Irregularities, Row
from kimcnn_tf.errors import KimCNNError

DELIMITERS = "\t;|,"  # on a tie the first wins, being the least likely to come from prose
NO_DELIMITER = "\x1f"
LONG_CELL = 10  # lines

# A second instance of Python's CSV parser, whose limit on a cell is then ours alone.
_spec: Any = importlib.util.find_spec("_csv")
csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(MAX_LINE)


class Dialect(NamedTuple):
    delimiter: str
    quoting: str
    width: int = 1  # the usual number of cells

    def parse(self, lines: Iterable[str], strict: bool = True) -> Any:
        options: dict[str, Any] = {
            "quotechar": {"single": "'", "none": None}.get(self.quoting, '"')
        }
        if self.quoting == "backslash":  # one before a letter is text, as in C:\temp
            special, options["escapechar"] = f'"\\\r\n{self.delimiter}', "\\"
            lines = (
                re.sub(r"\\(.)", lambda m: "\\" * (m[1] not in special) + m[0], x) for x in lines
            )
        return csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict, **options
        )


def spelt(delimiter: str | None) -> str | None:
    delimiter = {"tab": "\t", "\\t": "\t", "none": NO_DELIMITER}.get(delimiter or "", delimiter)
    if delimiter and (len(delimiter) > 1 or delimiter in "\"'\\\r\n"):
        raise KimCNNError(f"--delimiter must be one character, tab or none; got {delimiter!r}.")
    return delimiter


def is_prose(lines: list[str]) -> bool:
    """Each comma is before a space, and cuts off neither a number nor a class."""
    if any(re.search(r',(?! )|[\t;|]|", ', line) for line in lines[-len(lines) // 2 :]):
        return False
    rows = [line.split(", ") for line in lines]
    firsts, lasts = ([row[i] for row in rows] for i in (0, -1))
    is_numbered = any(all(map(str.isdigit, end[1:] or end)) for end in (firsts, lasts))
    is_labelled = repeats(lasts) and " " not in "".join(lasts)
    return len(set(map(len, rows))) > 1 or not (is_numbered or is_labelled)


def decide_dialect(sample: list[str], delimiter: str | None, quoting: str | None) -> Dialect:
    """That which cuts the most rows into one number of cells. csv.Sniffer often picks a letter."""
    text, scores = "".join(sample), {}
    spaced = " " * bool(re.match(r'"[^"]*" "', text))  # as R writes a table
    quotings = ["double", *["backslash"] * ("\\" in text), *["single"] * ("'" in text)]
    if _escapes_quotes(text):
        quotings.insert(0, "backslash")
    if re.match(r"'\w+'\W'\w+'", text):
        quotings.insert(0, "single")
    marks = DELIMITERS if re.search(r", |\d,\d", text) else "\t,;|"  # if no comma is like prose's
    for mark in delimiter or marks + spaced:
        for style in [quoting] if quoting else ["none"] if _is_unquoted(sample, mark) else quotings:
            widths = _widths(Dialect(mark, style), sample)
            for width, count in Counter(w for w in widths if w > 1 or delimiter).most_common(1):
                # A tab in every row is no accident, even if prose has made some rows longer.
                agreeing = sum(w > 1 for w in widths) if mark == "\t" else count
                scores[Dialect(mark, style, width)] = agreeing / len(widths)
    best = max(scores, key=scores.__getitem__, default=Dialect(NO_DELIMITER, "double"))
    is_settled = delimiter or scores.get(best, 0) >= 0.5
    return best if is_settled else decide_dialect(sample, NO_DELIMITER, quoting)


def _escapes_quotes(text: str) -> bool:
    return '\\"' in text and text.count('"') == text.count('\\"')


def _is_unquoted(sample: list[str], mark: str) -> bool:
    """Every line is a row, and quotes lie where no CSV writer would leave them."""
    rows = [line.strip("\r\n").split(mark) for line in sample if line.strip()]
    cells = [cell.strip() for row in rows for cell in row if '"' in cell]
    proper = [cell for cell in cells if re.fullmatch(r'"([^"]|""|\\")*"', cell)]
    is_escaped = any('"' in cell[1:-1] for cell in proper) or _escapes_quotes("".join(sample))
    is_bare = any(re.fullmatch(r'[^"].*".*[^"]|".*".*[^"]', cell) for cell in cells)
    return (
        len(set(map(len, rows))) == 1
        and is_bare
        and not is_escaped
        and 2 * len(proper) <= len(cells)
    )


def _widths(dialect: Dialect, sample: list[str]) -> list[int]:
    """0 for a row that breaks the rules of quoting."""
    widths, reader = [], dialect.parse(sample)
    while (start := reader.line_num) < len(sample):
        try:
            widths += [len(cells)] if (cells := next(reader)) else []
        except csv.Error:
            swallowed = sample[start + 1 : reader.line_num]
            is_stray = len(swallowed) > len(sample) / 2 - 1
            widths += [0, *(line.count(dialect.delimiter) + 1 for line in swallowed if is_stray)]
    return widths


def read(
    lines: Iterator[Line], dialect: Dialect, lenient: bool, source: str, irregular: Irregularities
) -> Iterator[Row]:
    """If `lenient`, a quote that is evidently part of a text is kept, and swallows no row."""
    again, record, known = deque[Line](), list[Line](), set[str]()

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            record.append(line)
            yield line[1]

    reader = dialect.parse(feed())
    for count in itertools.count():
        record.clear()
        try:
            if (cells := next(reader, None)) is None:
                return
            if len(record) > 1:
                if lenient and _are_rows(record, cells, dialect, known, source):
                    raise csv.Error
                irregular.add("rows with a quoted cell over several lines", record[0][0])
                cells = [cell.replace("\r\n", "\n") for cell in cells]
        except csv.Error:
            cells = _mended(record[0], dialect, lenient, source)
            irregular.add("rows whose stray quote or CR was kept as text", record[0][0])
            again.extendleft(reversed(record[1:]))
            reader = dialect.parse(feed())
        if count < SAMPLE_ROWS:
            known.update(cells)
        yield record[0][0], cells


def _are_rows(
    record: list[Line], cells: list[str], dialect: Dialect, known: set[str], source: str
) -> bool:
    """Whether the lines between two quotes are rows: each is whole, and some have a known cell."""
    rows = [text.strip("\r\n").split(dialect.delimiter) for _, text in record if text.strip()]
    if sum(len(row) == dialect.width for row in rows) < 0.9 * len(rows):
        return False
    inside = [re.split(f"[\r\n{re.escape(dialect.delimiter)}]", c) for c in cells if "\n" in c]
    found = sum(p in known or p in cells for pieces in inside for p in pieces if p)
    if 4 * found >= len(rows) or (dialect.delimiter == "\t" and '"' not in "".join(cells)):
        return True
    if len(rows) > LONG_CELL * (1 if dialect.width > 1 else 10):
        raise KimCNNError(
            f"{source}: lines {record[0][0]} to {record[-1][0]} are either one quoted cell, or "
            "rows between stray quotes. Choose with --quoting double or --quoting none."
        )
    return False


def _mended(line: Line, dialect: Dialect, lenient: bool, source: str) -> list[str]:
    number, text = line
    readings = [text.rstrip("\r\n").split(dialect.delimiter)]
    with contextlib.suppress(csv.Error):  # spaces after a closing quote, as people type them
        readings += dialect.parse([text] * (text.count('"') % 2 == 0), strict=False)
    for cells in readings:
        if len(cells) == dialect.width and lenient and '\\"' not in text:
            return cells
    raise KimCNNError(
        f"{source}, line {number}: a quoted cell must end with a quote before the next delimiter; "
        f"got {text.strip()[:60]!r}. Mend it, or pass --quoting backslash or --quoting none."
    )
