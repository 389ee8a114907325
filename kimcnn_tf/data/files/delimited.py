"""CSV and TSV, with any usual separator."""

from __future__ import annotations

import importlib.util
import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any

from kimcnn_tf.data.files.lines import MAX_LINE, Line
from kimcnn_tf.data.files.table import Irregularities, Row
from kimcnn_tf.errors import KimCNNError

SEPARATORS = "\t;|,"  # on a tie the first wins, being the least likely to come from prose
NO_SEPARATOR = "\x1f"
MIN_AGREEMENT = 0.5


def _own_csv() -> Any:
    """A second instance of Python's CSV parser, whose limit on a cell is then ours alone."""
    found = importlib.util.find_spec("_csv")
    assert found and found.loader
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    module.field_size_limit(MAX_LINE)
    return module


csv = _own_csv()


def read_delimited(
    lines: Iterator[Line],
    source: str,
    irregular: Irregularities,
    one_column: bool,
    sample_rows: int,
) -> Iterator[Row]:
    sample = list(itertools.islice(lines, sample_rows))
    separator, width = (NO_SEPARATOR, 1) if one_column else _layout([text for _, text in sample])
    return _rows(itertools.chain(sample, lines), separator, width, source, irregular)


def _reader(lines: Iterable[str], separator: str, **options: Any) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def _layout(sample: list[str]) -> tuple[str, int]:
    """The separator that cuts the most rows into one number of cells, and that number.

    csv.Sniffer guesses from the frequency of characters, and in prose often picks a letter.
    """
    candidates = []
    for separator in SEPARATORS:
        widths = [len(cells) for cells in _reader(sample, separator) if cells]
        if len(widths) < len(sample) / 2 and _has_stray_quote(sample, separator):
            widths = [line.count(separator) + 1 for line in sample if line.strip()]
        for width, count in Counter(w for w in widths if w > 1).most_common(1):
            # A tab in every row is no accident, even if prose has made some rows longer.
            agreeing = sum(w > 1 for w in widths) if separator == "\t" else count
            candidates.append((agreeing / len(widths), separator, width))
    share, separator, width = max(candidates, key=lambda c: c[0], default=(0, "", 0))
    return (separator, width) if share >= MIN_AGREEMENT else (NO_SEPARATOR, 1)


def _has_stray_quote(sample: list[str], separator: str) -> bool:
    longest, previous = 0, 0
    reader = csv.reader(sample, delimiter=separator)
    for _ in reader:
        longest, previous = max(longest, reader.line_num - previous), reader.line_num
    return longest > len(sample) / 2


def _rows(
    lines: Iterator[Line], separator: str, width: int, source: str, irregular: Irregularities
) -> Iterator[Row]:
    """Rows by CSV's quoting rules, except where a quote is evidently part of a text.

    Files joined with tabs quote nothing, and a text that opens with a quote must not swallow
    the rows after it.
    """
    again: deque[Line] = deque()
    record: list[Line] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            record.append(line)
            yield line[1]

    def is_whole_row(line: Line) -> bool:
        return line[1].count(separator) + 1 == width

    reader = _reader(feed(), separator, strict=True)
    while True:
        record.clear()
        try:
            cells = next(reader)
            if separator == "\t" and len(record) > 1 and all(map(is_whole_row, record)):
                raise csv.Error
        except StopIteration:
            return
        except csv.Error:
            cells = _without_quoting(record[0], separator, width, source, irregular)
            again.extendleft(reversed(record[1:]))
            reader = _reader(feed(), separator, strict=True)
        else:
            if len(record) > 1:
                irregular.add("rows with a quoted cell over several lines", record[0][0])
        yield Row(record[0][0], [cell.replace("\r\n", "\n") for cell in cells])


def _without_quoting(
    line: Line, separator: str, width: int, source: str, irregular: Irregularities
) -> list[str]:
    number, text = line
    plain = text.rstrip("\r\n").split(separator)
    if len(plain) == width:
        irregular.add("rows whose stray quote was kept as text", number)
        return plain
    # Spaces after a closing quote, as people type them.
    spaced = next(_reader([text], separator))
    if len(spaced) == width and text.count('"') % 2 == 0:
        return spaced
    raise KimCNNError(
        f"{source}, line {number}: a quoted cell must end with a quote before the next separator; "
        f"got {text.strip()[:60]!r}. Close the quote, and double any quote inside the cell."
    )
