"""Detect the delimiter and the quoting of a CSV file."""

from __future__ import annotations

import importlib.util
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from kimcnn_tf.data.files.lines import MAX_LINE
from kimcnn_tf.data.files.sample import are_repetitive
from kimcnn_tf.errors import KimCNNError

DELIMITERS = "\t;|,"  # on a tie the first wins, being the least likely to come from prose
NO_DELIMITER = "\x1f"  # texts do not hold this control character, so each row is one cell
_DELIMITER_BY_NAME = {"tab": "\t", "\\t": "\t", "none": NO_DELIMITER}
_QUOTE_BY_QUOTING = {"single": "'", "none": None}  # any other quoting uses the double quote
_MIN_AGREEMENT = 0.5  # a delimiter that cuts a smaller share of the rows alike is punctuation

# A second instance of Python's CSV parser, whose limit on a cell is then ours alone.
_spec: Any = importlib.util.find_spec("_csv")
csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(MAX_LINE)


class Dialect(NamedTuple):
    """How a CSV file separates and quotes its cells."""

    delimiter: str
    quoting: str  # "double", "single", "backslash" or "none"
    width: int = 1  # the usual number of cells in a row

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        """Return a `csv.reader` of the lines. If `strict`, bad quoting raises `csv.Error`."""
        escape = None
        if self.quoting == "backslash":
            escape = "\\"
            lines = (self._escape_plain_backslashes(line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=_QUOTE_BY_QUOTING.get(self.quoting, '"'),
            escapechar=escape,
            skipinitialspace=True,
            strict=strict,
        )

    def _escape_plain_backslashes(self, line: str) -> str:
        r"""Double each backslash that escapes nothing, as in C:\temp, so that it stays text."""
        escapable = f'"\\\r\n{self.delimiter}'

        def escape(match: re.Match[str]) -> str:
            if match["character"] in escapable:
                return match.group()
            return "\\" + match.group()

        return re.sub(r"\\(?P<character>.)", escape, line)


def parse_delimiter(option: str | None) -> str | None:
    """Return the character that the value of `--delimiter` stands for."""
    if not option:
        return option
    delimiter = _DELIMITER_BY_NAME.get(option, option)
    if len(delimiter) > 1 or delimiter in "\"'\\\r\n":
        raise KimCNNError(
            "--delimiter must be one character, tab or none, and not a quote, a backslash or a "
            f"line break; got {delimiter!r}."
        )
    return delimiter


def are_plain_sentences(lines: list[str]) -> bool:
    """Return whether each comma is punctuation: before a space, and cutting off no id or class."""
    later_lines = lines[len(lines) // 2 :]  # the earlier ones may be a title
    if any(re.search(r',(?! )|[\t;|]|", ', line) for line in later_lines):
        return False
    rows = [line.split(", ") for line in lines]
    if len({len(row) for row in rows}) > 1:
        return True
    first_cells = [row[0] for row in rows]
    last_cells = [row[-1] for row in rows]
    is_numbered = _are_numbers(first_cells) or _are_numbers(last_cells)
    is_labelled = are_repetitive(last_cells) and not any(" " in cell for cell in last_cells)
    return not (is_numbered or is_labelled)


def _are_numbers(cells: list[str]) -> bool:
    below_any_header = cells[1:] or cells
    return all(cell.isdigit() for cell in below_any_header)


def sniff_dialect(lines: list[str], delimiter: str | None, quoting: str | None) -> Dialect:
    """Return the dialect that cuts the most rows into the same number of cells.

    `csv.Sniffer` is not used, because on prose it often picks a letter as the delimiter.

    Args:
        lines: The file's first lines.
        delimiter: The delimiter, if it is known.
        quoting: The quoting, if it is known.
    """
    agreement: dict[Dialect, float] = {}
    for candidate in _candidates(lines, delimiter, quoting):
        widths = _row_widths(candidate, lines)
        width_counts = Counter(width for width in widths if delimiter or width > 1)
        if not width_counts:
            continue
        usual_width, num_agreeing = width_counts.most_common(1)[0]
        if candidate.delimiter == "\t":
            # A tab in every row is no accident, even if prose has made some rows longer.
            num_agreeing = sum(width > 1 for width in widths)
        agreement[candidate._replace(width=usual_width)] = num_agreeing / len(widths)

    one_column = Dialect(delimiter=NO_DELIMITER, quoting="double")
    best = max(agreement, key=lambda dialect: agreement[dialect], default=one_column)
    if delimiter or agreement.get(best, 0) >= _MIN_AGREEMENT:
        return best
    return sniff_dialect(lines, NO_DELIMITER, quoting)


def _candidates(lines: list[str], delimiter: str | None, quoting: str | None) -> list[Dialect]:
    """Return the dialects to try, in the order in which they win a tie."""
    text = "".join(lines)
    candidates = []
    for character in delimiter or _likely_delimiters(text):
        if quoting:
            quotings = [quoting]
        elif _is_unquoted(lines, character):
            quotings = ["none"]
        else:
            quotings = _likely_quotings(text)
        candidates += [Dialect(delimiter=character, quoting=style) for style in quotings]
    return candidates


def _likely_delimiters(text: str) -> str:
    """Return the delimiters that the text may have, likeliest first."""
    has_commas_of_prose = re.search(r", |\d,\d", text)
    delimiters = DELIMITERS if has_commas_of_prose else "\t,;|"
    if re.match(r'"[^"]*" "', text):  # as R writes a table
        delimiters += " "
    return delimiters


def _likely_quotings(text: str) -> list[str]:
    """Return the quotings that the text may have, likeliest first."""
    quotings = []
    if re.match(r"'\w+'\W'\w+'", text):  # a header such as 'text','label'
        quotings.append("single")
    if _escapes_every_quote(text):
        quotings.append("backslash")
    quotings.append("double")
    if "\\" in text:
        quotings.append("backslash")
    if "'" in text:
        quotings.append("single")
    return quotings


def _escapes_every_quote(text: str) -> bool:
    return '\\"' in text and text.count('"') == text.count('\\"')


def _is_unquoted(lines: list[str], delimiter: str) -> bool:
    """Return whether every line is a row, and quotes lie where no CSV writer would leave them."""
    rows = [line.strip("\r\n").split(delimiter) for line in lines if line.strip()]
    if len({len(row) for row in rows}) != 1:
        return False
    with_quotes = [cell.strip() for row in rows for cell in row if '"' in cell]
    well_quoted = [cell for cell in with_quotes if re.fullmatch(r'"([^"]|""|\\")*"', cell)]
    has_escaped_quote = any('"' in cell[1:-1] for cell in well_quoted)
    if has_escaped_quote or _escapes_every_quote("".join(lines)):
        return False
    has_bare_quote = any(re.fullmatch(r'[^"].*".*[^"]|".*".*[^"]', cell) for cell in with_quotes)
    return has_bare_quote and len(well_quoted) <= len(with_quotes) / 2


def _row_widths(dialect: Dialect, lines: list[str]) -> list[int]:
    """Return the number of cells in each row, or 0 for a row that breaks the rules of quoting."""
    widths = []
    reader = dialect.reader(lines)
    while reader.line_num < len(lines):
        first_line = reader.line_num
        try:
            cells = next(reader)
        except csv.Error:
            widths.append(0)
            # A quote that swallows half the sample is a stray one, and those lines are rows.
            swallowed = lines[first_line + 1 : reader.line_num]
            if len(swallowed) > len(lines) / 2 - 1:
                widths += [line.count(dialect.delimiter) + 1 for line in swallowed]
            continue
        if cells:
            widths.append(len(cells))
    return widths
