"""Finding a table's header, and its columns of texts and of labels."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kimcnn_tf.data.files.table import Cell, Row, is_blank
from kimcnn_tf.errors import KimCNNError

# The first name of each settles the choice. The others count only where nothing rivals them.
TEXT_NAMES = (
    *("text", "texts", "sentence", "review", "message", "content", "body", "comment", "tweet"),
    *("utterance", "question", "document", "description", "phrase", "query", "title", "headline"),
)
LABEL_NAMES = (
    *("label", "labels", "class", "category", "target", "sentiment", "intent", "topic", "tag"),
    *("tags", "categories", "polarity", "emotion", "y"),
)
MAX_TITLE_ROWS = 20


def column_key(name: Cell) -> str:
    return " ".join(str(name).strip('\ufeff" ').replace("_", " ").split()).casefold()


def _filled(row: Row) -> list[str]:
    return [column_key(cell) for cell in row.cells if not is_blank(cell)]


def find_start(sample: Sequence[Row], asked: Sequence[str]) -> tuple[int, bool]:
    """The place of the first row after any title, and whether that row is a header."""
    counts = sorted(len(_filled(row)) for row in sample)
    full = min(2, counts[len(counts) * 3 // 4])
    starts = [i for i, row in enumerate(sample[:MAX_TITLE_ROWS]) if len(_filled(row)) >= full]
    certain = {TEXT_NAMES[0], *(column_key(name) for name in asked if not name.isdigit())}
    known = {*TEXT_NAMES, *LABEL_NAMES, *certain}

    first = starts[0] if starts else 0
    for place in starts:
        names, below = _filled(sample[place]), sample[place + 1 :]
        # One familiar word may just be a class, or a short text.
        sure = [i for i, cell in enumerate(sample[place].cells) if column_key(cell) in certain]
        familiar = known.intersection(names)
        if (
            len(familiar) > 1
            or (place == first and any(not _recurs(sample[place], below, i) for i in sure))
            or ((sure or (place == first and familiar)) and _stands_out(sample[place], below))
        ):
            return place, True
    return first, _is_unfamiliar_header(sample[first], sample[first + 1 :])


def is_mostly_empty(rows: Sequence[Row], i: int) -> bool:
    return 2 * len(_column(rows, i)) < len(rows)


def _recurs(row: Row, below: Sequence[Row], i: int) -> bool:
    """Whether the row's cell is one of the few values that its column repeats."""
    cells = _column([other for other in below if _filled(other) != _filled(row)], i)
    return column_key(row.cells[i]) in map(column_key, cells) and (
        _repeats(cells) or len(cells) < 4
    )


def _stands_out(row: Row, below: Sequence[Row]) -> bool:
    short = all(len(name.split()) <= 4 for name in _filled(row))
    return short and not any(_recurs(row, below, i) for i in range(len(row.cells)))


def _is_unfamiliar_header(row: Row, below: Sequence[Row]) -> bool:
    """Such names show only against a column of numbers, of codes, or of values that repeat."""
    names = _filled(row)
    if len(names) < 2:
        return False
    if names == list(map(str, range(len(names)))):  # pandas's names for unnamed columns
        return True
    columns = [_column(below, i) for i in range(len(row.cells))]
    telling = any(
        _repeats(cells) or not _has_letters(cells) or (_are_codes(cells) and not _are_codes([name]))
        for name, cells in zip(map(column_key, row.cells), columns, strict=True)
        if cells
    )
    return telling and all(_has_letters([name]) for name in names) and _stands_out(row, below)


@dataclass(frozen=True)
class Columns:
    source: str
    names: Sequence[str]  # empty without a header
    sample: Sequence[Row]

    @property
    def count(self) -> int:
        widths = sorted(len(row.cells) for row in self.sample)
        return len(self.names) or widths[len(widths) // 2]

    def describe(self, i: int) -> str:
        return repr(self.names[i].strip()) if self.names and self.names[i].strip() else str(i + 1)

    def text(self, asked: str | None, label: int | None) -> int:
        if asked is not None:
            return self.named(asked, "--text-column")
        others = self._used(label)
        named = self._with_names(others, TEXT_NAMES)
        prose = self._where(others, _is_prose)
        choices = (
            self._with_names(others, TEXT_NAMES[:1])
            or sorted({*named, *prose})
            or self._where(others, lambda cells: not _repeats(cells) and _has_letters(cells))
            or others
        )
        return self._only(choices, "texts")

    def label(self, text: int) -> int:
        others = self._used(text)
        choices = (
            self._with_names(others, LABEL_NAMES[:1])
            or self._with_names(others, LABEL_NAMES)
            or self._where(others, _repeats)
            or others
        )
        return self._only(choices, "labels")

    def evident_label(self) -> int | None:
        """The one column with a label's name, which then cannot be the text."""
        named = self._with_names(range(self.count), LABEL_NAMES)
        return named[0] if len(named) == 1 and self.count > 1 else None

    def named(self, asked: str, flag: str) -> int:
        found = self._with_names(range(self.count), [column_key(asked)])
        if not found and asked.isdecimal() and 1 <= int(asked) <= self.count:
            return int(asked) - 1
        if len(found) != 1:
            raise KimCNNError(
                f"{flag} must be one column's name or number; got {asked!r}. {self._listing()}"
            )
        return found[0]

    def _used(self, taken: int | None) -> list[int]:
        others = [i for i in range(self.count) if i != taken]
        settled = self._with_names(others, [TEXT_NAMES[0], LABEL_NAMES[0]])
        return sorted({*self._where(others, bool), *settled})

    def _where(self, among: Sequence[int], test: Callable[[list[str]], bool]) -> list[int]:
        return [i for i in among if test(_column(self.sample, i))]

    def _with_names(self, among: Sequence[int], names: Sequence[str]) -> list[int]:
        return [i for i in among if self.names and column_key(self.names[i]) in names]

    def _only(self, choices: list[int], what: str) -> int:
        if len(choices) == 1:
            return choices[0]
        if not choices:
            raise KimCNNError(
                f"No column is left for the {what}. {self._listing()} Give each row a text and a "
                "label, separated by a comma, a semicolon, a tab or a bar."
            )
        raise KimCNNError(
            f"Several columns could hold the {what}. {self._listing()} "
            "Choose with --text-column and --label-column, by name or number."
        )

    def _listing(self) -> str:
        shown = (
            f"{self.describe(i)} (such as {next(iter(_column(self.sample, i)), '')[:30]!r})"
            for i in range(min(self.count, 30))
        )
        return f"The columns of {self.source} are {', '.join(shown)}."


def _column(rows: Sequence[Row], i: int) -> list[str]:
    cells = (row.cells[i] for row in rows if i < len(row.cells))
    return [c.strip() if isinstance(c, str) else ",".join(c) for c in cells if not is_blank(c)]


def _repeats(cells: list[str]) -> bool:
    return 0 < 2 * len({cell.casefold() for cell in cells}) <= len(cells)


def _has_letters(cells: list[str]) -> bool:
    return any(re.search(r"[^\W\d_]", cell) for cell in cells)


def _are_codes(cells: list[str]) -> bool:
    return all(" " not in cell and re.search(r"\d", cell) for cell in cells)


def _is_prose(cells: list[str]) -> bool:
    """Several words, or a script without spaces; and, unlike a long class name, varied or long."""
    wordy = [cell for cell in cells if re.search(r"[^\W\d_]\W* \W*[^\W\d_]|[\u0e00-\uffff]", cell)]
    long = sum(map(len, cells)) > 25 * len(cells)
    return len(wordy) > len(cells) / 3 and (long or not _repeats(cells))
