"""Finding a table's header, and its columns of texts and of labels, in a sample of its rows."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
Sample = Sequence[Sequence[str]]  # stripped cells


@functools.lru_cache(1024)
def column_key(name: str) -> str:
    return " ".join(name.strip('\ufeff" ').replace("_", " ").split()).casefold()


def find_start(sample: Sample, asked: Sequence[str]) -> tuple[int, bool, bool]:
    """The first row after any title, whether it is a header, and whether that is sure."""
    full = min(2, sorted(len(_filled(row)) for row in sample)[len(sample) * 3 // 4])
    starts = [i for i, row in enumerate(sample[:MAX_TITLE_ROWS]) if len(_filled(row)) >= full]
    certain = {TEXT_NAMES[0], *(column_key(name) for name in asked if not name.isdigit())}
    first = starts[0] if starts else 0
    for place in starts:
        row, below = sample[place], sample[place + 1 :]
        # One familiar word may just be a class, or a short text.
        sure = [i for i, cell in enumerate(row) if column_key(cell) in certain]
        if (
            len({*TEXT_NAMES, *LABEL_NAMES, *certain}.intersection(_filled(row))) > 1
            or (place == first and any(full < 2 or not _recurs(row, below, i) for i in sure))
            or (sure and full > 1 and _stands_out(row, below))
        ):
            return place, True, True
    return first, *_is_unfamiliar_header(sample[first], sample[first + 1 :])


def _is_unfamiliar_header(row: Sequence[str], below: Sample) -> tuple[bool, bool]:
    """Such names show only by being unlike the cells below them."""
    names, known = _filled(row), {*TEXT_NAMES, *LABEL_NAMES}
    if names == list(map(str, range(len(names)))):  # as pandas names them
        return len(names) > 1 or _is_prose(column(below, len(row) - 1)), True
    if not _stands_out(row, below) or not all(_has_letters([name]) for name in names):
        return False, True
    pairs = [(name, cells) for i, name in enumerate(row) if name and (cells := column(below, i))]
    if len(pairs) < 2 or any(column_key(name) in known for name, c in pairs if _is_prose(c)):
        return not known.isdisjoint(names), True
    if any(not _has_letters(c) or (_are_codes(c) and not _are_codes([name])) for name, c in pairs):
        return True, True
    classes = [(name, cells) for name, cells in pairs if repeats(cells)]
    if not classes and known.isdisjoint(names):
        return False, True
    if any(all(_style(cell) != _style(name) for cell in cells) for name, cells in classes):
        return True, True
    # Either a header, or a short text of a class that occurs once.
    return not any(_reads_like(name, cells) for name, cells in pairs if not repeats(cells)), False


def _reads_like(cell: str, texts: list[str]) -> bool:
    counts = Counter(word for text in texts for word in set(text.casefold().split()))
    has_common_word = any(
        counts[word] > max(len(texts) / 10, 1) for word in cell.casefold().split()
    )
    return cell[-1] in ".?!" or (has_common_word and len(cell.split()) > 2)


def _style(cell: str) -> tuple[bool, bool, bool]:
    return cell[0].isupper(), cell.isupper(), cell[0].isdigit()


def _filled(row: Sequence[str]) -> list[str]:
    return [column_key(cell) for cell in row if cell]


def _recurs(row: Sequence[str], below: Sample, i: int) -> bool:
    """Whether the row's cell is one of the few values that its column repeats."""
    cells = column([other for other in below if other != row], i)
    return (repeats(cells) or len(cells) < 4) and column_key(row[i]) in map(column_key, cells)


def _stands_out(row: Sequence[str], below: Sample) -> bool:
    short = all(len(name.split()) <= 4 for name in _filled(row))
    return short and not any(_recurs(row, below, i) for i in range(len(row)))


@dataclass(frozen=True)
class Columns:
    source: str
    names: Sequence[str]  # blank where a column has none
    sample: Sample

    def describe(self, i: int) -> str:
        return repr(self.names[i]) if self.names[i] else str(i + 1)

    def called(self, names: Sequence[str], among: Sequence[int] | None = None) -> list[int]:
        among = range(len(self.names)) if among is None else among
        return [i for i in among if column_key(self.names[i]) in names]

    def named(self, asked: str, flag: str) -> int:
        found = self.called([column_key(asked)])
        if not found and asked.isdecimal() and 1 <= int(asked) <= len(self.names):
            return int(asked) - 1
        return self._only(found, f"{flag} must be one column's name or number; got {asked!r}.")

    def text(self, taken: Sequence[int]) -> int:
        others = self._free(taken)
        ids = [i for i in others if re.search(r"\b(u?u?id|key)$", column_key(self.names[i]))]
        wordy = [i for i in self._where(others, lambda c: not _are_codes(c)) if i not in ids]
        choices = (
            self.called(TEXT_NAMES[:1], others)
            or sorted({*self.called(TEXT_NAMES, others), *self._where(others, _is_prose)})
            or self._where(wordy, lambda cells: not repeats(cells) and _has_letters(cells))
            or (others if len(self.names) == 1 and not ids else wordy)
        )
        return self._only(choices, _no_choice(choices, "texts"))

    def label(self, taken: Sequence[int]) -> int:
        others = self._free(taken)
        named = self.called(LABEL_NAMES[:1], others) or self.called(LABEL_NAMES, others)
        choices = named or self._where(others, repeats) or others
        return self._only(choices, _no_choice(choices, "labels"))

    def evident_label(self) -> list[int]:
        """The one column with a label's name, which then cannot be the text."""
        named = self.called(LABEL_NAMES)
        return named if len(named) == 1 < len(self.names) else []

    def spills(self) -> list[int]:
        unnamed = [i for i, name in enumerate(self.names) if not name]
        return self._where(unnamed, lambda cells: 2 * len(cells) < len(self.sample))

    def _free(self, taken: Sequence[int]) -> list[int]:
        others = [i for i in range(len(self.names)) if i not in taken]
        settled = self.called([TEXT_NAMES[0], LABEL_NAMES[0]], others)
        return sorted({*self._where(others, bool), *settled})

    def _where(self, among: Sequence[int], test: Callable[[list[str]], bool]) -> list[int]:
        return [i for i in among if test(column(self.sample, i))]

    def _only(self, choices: list[int], problem: str) -> int:
        if len(choices) == 1:
            return choices[0]
        shown = (
            f"{self.describe(i)} (such as {next(iter(column(self.sample, i)), '')[:30]!r})"
            for i in range(min(len(self.names), 30))
        )
        raise KimCNNError(
            f"{problem} The columns of {self.source} are {', '.join(shown)}. Choose with "
            "--text-column and --label-column, which may repeat, or set --delimiter."
        )


def _no_choice(choices: list[int], what: str) -> str:
    return (
        f"Several columns could hold the {what}."
        if choices
        else f"No column is left for the {what}."
    )


def column(rows: Sample, i: int) -> list[str]:
    return [row[i] for row in rows if i < len(row) and row[i]]


def repeats(cells: list[str]) -> bool:
    return 0 < 2 * len({cell.casefold() for cell in cells}) <= len(cells)


def _has_letters(cells: list[str]) -> bool:
    return any(re.search(r"[^\W\d_]", cell) for cell in cells)


def _are_codes(cells: list[str]) -> bool:
    """Numbers, dates or ids."""
    return sum(bool(re.fullmatch(r"(?=.*\d)[!-~]+|[\d\W]+", c)) for c in cells) >= 0.8 * len(cells)


def _is_prose(cells: list[str]) -> bool:
    """Several words, or a script without spaces; and, unlike a long class name, varied or long."""
    wordy = [cell for cell in cells if re.search(r"[^\W\d_]\W* \W*[^\W\d_]|[\u0e00-\uffff]", cell)]
    long = sum(map(len, cells)) > 25 * len(cells)
    return len(wordy) > len(cells) / 3 and (long or not repeats(cells))
