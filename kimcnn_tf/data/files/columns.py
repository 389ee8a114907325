"""Choose a table's columns of texts and of labels, by their names and by a sample of rows."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kimcnn_tf.data.files.sample import (
    Sample,
    are_codes,
    are_prose,
    are_repetitive,
    column_cells,
    have_letters,
)
from kimcnn_tf.errors import KimCNNError

# A column called "text" or "label" settles the choice. The other names count only without a rival.
TEXT_NAMES = (
    "text texts sentence review message content body comment tweet utterance question document "
    "description phrase query title headline"
).split()
LABEL_NAMES = (
    "label labels class category target sentiment intent topic tag tags categories polarity "
    "emotion y"
).split()
# The columns in which kimcnn writes a model's guesses. They are never taken for labels unasked.
PREDICTED_LABEL = "predicted_label"
PREDICTED_SCORE = "predicted_score"
PATH_COLUMN = "path"  # names the file of each text from a folder of documents
_ID_NAME = r"\b(u?u?id|key)$"  # such as "ticket id"
_MAX_COLUMNS_SHOWN = 30  # keeps the error about a wide table readable


@functools.lru_cache(1024)
def column_key(name: str) -> str:
    """Return a column's name without letter case, quotes, underscores or a byte-order mark."""
    words = name.strip('\ufeff" ').replace("_", " ").split()
    return " ".join(words).casefold()


@dataclass(frozen=True)
class Columns:
    """A table's columns, which the methods identify by their indices from 0.

    Attributes:
        source: The file's name, for messages.
        names: Each column's name, or "" if it has none.
        sample: The first rows below the header.
        labelled: Whether labels are wanted. If not, the command has no flag for their column.
    """

    source: str
    names: Sequence[str]
    sample: Sample
    labelled: bool

    def cells(self, column: int) -> list[str]:
        """Return the column's cells in the sample, without the empty ones."""
        return column_cells(self.sample, column)

    def describe(self, column: int) -> str:
        """Return the column's name for a message, or else its number from 1."""
        if self.names[column]:
            return repr(self.names[column])
        return str(column + 1)

    def named(self, keys: Sequence[str], among: Sequence[int] | None = None) -> list[int]:
        """Return the columns whose `column_key` is one of `keys`."""
        if among is None:
            among = range(len(self.names))
        return [column for column in among if column_key(self.names[column]) in keys]

    def find(self, requested: str, flag: str) -> int:
        """Return the column whose name, or number from 1, the user gave to `flag`."""
        matches = self.named([column_key(requested)])
        is_number = requested.isdecimal() and 1 <= int(requested) <= len(self.names)
        if is_number and not matches:
            return int(requested) - 1
        if len(matches) != 1:
            raise self._error(f"{flag} must be one column's name or number; got {requested!r}.")
        return matches[0]

    def guess_text(self, excluded: Sequence[int]) -> int:
        """Return the one column that looks like texts, or raise an error that lists them all."""
        return self._only_candidate(self._text_candidates(excluded), "texts")

    def guess_label(self, excluded: Sequence[int]) -> int:
        """Return the one column that looks like labels, or raise an error that lists them all."""
        available = self._available(excluded)
        named = self.named(["label"], available) or self.named(LABEL_NAMES, available)
        if not named and self.named([column_key(PREDICTED_LABEL)]):
            raise self._error(
                f"No column is named label, and {PREDICTED_LABEL} holds only a model's guesses."
            )
        candidates = named or self._whose_cells(are_repetitive, available) or available
        return self._only_candidate(candidates, "labels")

    def obvious_label(self) -> list[int]:
        """Return the column that is named like a label, if just one is and it is not alone."""
        matches = self.named(LABEL_NAMES)
        if len(matches) == 1 and len(self.names) > 1:
            return matches
        return []

    def overflow(self) -> list[int]:
        """Return the unnamed, mostly empty columns, into which a few unquoted texts spill."""
        unnamed = [column for column, name in enumerate(self.names) if not name]
        return [column for column in unnamed if len(self.cells(column)) < len(self.sample) / 2]

    def _text_candidates(self, excluded: Sequence[int]) -> list[int]:
        """Return the columns with the strongest sign of holding texts that any column has."""
        available = self._available(excluded)
        named_text = self.named(["text"], available)
        if named_text:
            return named_text

        likely = self.named(TEXT_NAMES, available) + self._whose_cells(are_prose, available)
        if likely:
            return sorted(set(likely))

        ids = [column for column in available if self._is_named_as_id(column)]
        codes = self._whose_cells(are_codes, available)
        with_words = [column for column in available if column not in ids + codes]
        varied = self._whose_cells(_are_varied_words, with_words)
        if varied:
            return varied
        if len(self.names) == 1 and not ids:
            return available
        return with_words

    def _is_named_as_id(self, column: int) -> bool:
        return bool(re.search(_ID_NAME, column_key(self.names[column])))

    def _available(self, excluded: Sequence[int]) -> list[int]:
        """Return the columns that are not excluded, and have cells or a name that settles it."""
        remaining = [column for column in range(len(self.names)) if column not in excluded]
        settled = self.named(["text", "label"], remaining)
        return [column for column in remaining if column in settled or self.cells(column)]

    def _whose_cells(self, test: Callable[[list[str]], bool], among: Sequence[int]) -> list[int]:
        return [column for column in among if test(self.cells(column))]

    def _only_candidate(self, candidates: list[int], content: str) -> int:
        if not candidates:
            raise self._error(f"No column is left for the {content}.")
        if len(candidates) > 1:
            raise self._error(f"Several columns could hold the {content}.")
        return candidates[0]

    def _error(self, problem: str) -> KimCNNError:
        """Return an error that states the problem and shows each column with an example."""
        descriptions = []
        for column in range(min(len(self.names), _MAX_COLUMNS_SHOWN)):
            example = next(iter(self.cells(column)), "")
            descriptions.append(f"{self.describe(column)} (such as {example[:30]!r})")
        flags = "--text-column; repeat it"
        if self.labelled:
            flags = "--text-column and --label-column; repeat either flag"
        return KimCNNError(
            f"{problem} The columns of {self.source} are {', '.join(descriptions)}. Choose with "
            f"{flags} to use several columns. "
            "If the columns were split wrongly, set --delimiter."
        )


def _are_varied_words(cells: list[str]) -> bool:
    return have_letters(cells) and not are_repetitive(cells)
