"""Choose a table's columns of texts and of labels, by their names and by a sample of rows."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kimcnn_tf.config import MAX_COLUMNS
from kimcnn_tf.data.dates import are_dates
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files import json_records
from kimcnn_tf.files.cells import is_indicator_dict, parse_indicator, to_cell, to_text
from kimcnn_tf.files.layout import (
    DOUBT,
    JSON_FORMATS,
    LABEL_NAMES,
    SUGGESTED_LABEL,
    TEXT_COLUMNS,
    TEXT_NAMES,
    Column,
    FileOptions,
    Layout,
    column_key,
    column_keys,
    has_predictions,
    is_guarded,
    is_labelling_sheet,
)

_LETTER = r"[^\W\d_]"
_CODE = r"(?=.*\d)[!-~]+|[\d\W]+"  # one ASCII word with a digit in it, or no letters at all
_PHRASE = rf"{_LETTER}\W* \W*{_LETTER}|[\u0e00-\uffff]"  # two words, or a script without spaces
_ID_NAME = r"\b(u?u?id|key)$"  # such as "ticket id"
# The name of a column that may say whether a row's label is right, such as "is correct".
_REVIEW_NAME = (
    r"(is |was )?(answer|verdict|correct|valid|accept|approve|reject|skip|cancel|discard).{,3}"
)
_MIN_CODE_SHARE = 0.8  # a column of codes may have a few cells such as "n/a"
_MAX_MEAN_CLASS_LENGTH = 25  # cells that are longer on average are texts, even if they repeat
_MAX_SAMPLED_LENGTH = 300  # only this much of a cell is looked at
_MAX_FIELD_DEPTH = 3  # keys below a column; anything deeper stays one nested value
_MAX_COLUMNS_SHOWN = 30  # keeps the error about a wide table readable


def sampled(value: object) -> str:
    """Return the start of a value as a stripped string, with a list joined by commas."""
    if isinstance(value, list):
        value = value[:_MAX_COLUMNS_SHOWN]
    cell = to_cell(value)
    text = cell if isinstance(cell, str) else ",".join(cell)
    return text.strip()[:_MAX_SAMPLED_LENGTH]


def are_repetitive(cells: list[str]) -> bool:
    """Return whether each value occurs at least twice on average, as classes do."""
    return 0 < len({cell.casefold() for cell in cells}) <= len(cells) / 2


def have_letters(cells: list[str]) -> bool:
    """Return whether any of the cells has a letter."""
    return any(re.search(_LETTER, cell) for cell in cells)


def _are_codes(cells: list[str]) -> bool:
    """Return whether nearly all the cells are numbers, dates or ids."""
    return sum(bool(re.fullmatch(_CODE, cell)) for cell in cells) >= _MIN_CODE_SHARE * len(cells)


def are_prose(cells: list[str]) -> bool:
    """Return whether many cells have several words and, unlike class names, vary or are long."""
    num_phrases = sum(bool(re.search(_PHRASE, cell)) for cell in cells)
    are_long = sum(map(len, cells)) > _MAX_MEAN_CLASS_LENGTH * len(cells)
    return num_phrases > len(cells) / 3 and (are_long or not are_repetitive(cells))


@dataclass(frozen=True)
class _Columns:
    """A table's columns, each with its filled cells in the sample.

    Attributes:
        source: The file's name, for messages.
        labelled: Whether labels are wanted. If not, the command has no flag for their column.
    """

    source: str
    cells: dict[Column, list[str]]
    labelled: bool

    def named(self, keys: Iterable[str], among: Iterable[Column] | None = None) -> list[Column]:
        """Return the columns whose `column_key` is one of `keys`."""
        among = self.cells if among is None else among
        return [column for column in among if column_key(column.name) in keys]

    def matches(self, name: str) -> list[Column]:
        """Return the columns with exactly this name, or else nearly, or else with this number."""
        matches = [column for column in self.cells if column.name == name]
        matches = matches or self.named([column_key(name)])
        # A model that trained on a tool's export knows "data.text" as "text".
        matches = matches or self.named(
            column_keys(f"{task}.{name}" for task in json_records.TASK_FIELDS)
        )
        if not matches and name.isdecimal() and int(name) > 0:
            return list(self.cells)[int(name) - 1 : int(name)]
        return matches

    def find(self, name: str, flag: str) -> Column:
        """Return the column whose name, or number from 1, the user gave to `flag`."""
        matches = self.matches(name)
        if len(matches) != 1:
            raise self.error(f"{flag} must be one column's name or number; got {name!r}.")
        return matches[0]

    def guess_text(self, excluded: Iterable[Column]) -> Column:
        """Return the one column with the strongest sign of holding texts."""
        available = self._available(excluded)
        ids = {column for column in available if re.search(_ID_NAME, column_key(column.name))}
        wordy = [each for each in available if each not in ids and not _are_codes(self.cells[each])]
        candidates = (
            [column for column in self.matches("text") if column in available]
            or self.likely_texts(available)
            or [column for column in wordy if not are_repetitive(self.cells[column])]
            or (available if len(self.cells) == 1 and not ids else wordy)
        )
        return self._only(candidates, "texts")

    def likely_texts(self, among: Sequence[Column]) -> list[Column]:
        """Return the columns that are named like texts, or hold prose."""
        named = self.named(TEXT_NAMES, among)
        return [column for column in among if column in named or are_prose(self.cells[column])]

    def guess_label(self, excluded: Iterable[Column]) -> Column:
        """Return the one column that is named like labels, or else whose values repeat."""
        available = self._available(excluded)
        named = self.named(["label"], available) or self.named(LABEL_NAMES, available)
        if not named and has_predictions(column.name for column in self.cells):
            raise self.error(
                "No column is named label, and predicted_label holds only a model's guesses."
            )
        repetitive = [column for column in available if are_repetitive(self.cells[column])]
        return self._only(named or repetitive or available, "labels")

    def error(self, problem: str) -> KimCNNError:
        """Return an error that states the problem and shows each column with an example."""
        shown = list(self.cells.items())[:_MAX_COLUMNS_SHOWN]
        examples = [f"{column} (such as {''.join(cells[:1])[:30]!r})" for column, cells in shown]
        flags = "--text-column; repeat it"
        if self.labelled:
            flags = "--text-column and --label-column; repeat either flag"
        return KimCNNError(
            f"{problem} The columns of {self.source} are {', '.join(examples)}. Choose with "
            f"{flags} to use several columns. If the columns were split wrongly, set --delimiter."
        )

    def _available(self, excluded: Iterable[Column]) -> list[Column]:
        """Return the columns that are not excluded, and have cells or a name that settles it."""
        remaining = self.cells.keys() - set(excluded)
        settled = self.named(["text", "label"], remaining)
        return sorted(column for column in remaining if self.cells[column] or column in settled)

    def _only(self, candidates: list[Column], content: str) -> Column:
        if not candidates:
            raise self.error(f"No column is left for the {content}.")
        if len(candidates) > 1:
            raise self.error(f"Several columns could hold the {content}.")
        return candidates[0]


def choose_columns(
    layout: Layout,
    names: Sequence[str],
    rows: Sequence[Sequence[Any]],
    options: FileOptions,
    labelled: bool,
    source: str,
) -> Layout:
    """Return the layout with the part that each column plays.

    Args:
        names: The layout's own names, and then those that the file's folders give.
        rows: The sample, with a value for each of `names`.
    """
    fields = list(_fields(names, rows, options))[:MAX_COLUMNS]
    filled = {field: list(filter(None, map(sampled, map(field.value, rows)))) for field in fields}
    columns = _Columns(source=source, cells=filled, labelled=labelled)
    is_sheet = is_labelling_sheet(names)
    if not is_sheet:  # a tool's columns in it are only copies
        layout = json_records.identify_tool(layout, filled)
    responses = [
        field for field in fields if layout.is_flattened and json_records.is_response(field)
    ]
    reserved = responses + columns.named(json_records.TOOL_COLUMNS if layout.tool else ())
    # A folder such as day=3 is constant in its shard, which would pass for a label.
    folders = [field for field in fields if field.position >= len(layout.names)]
    reserved += [field for field in folders if column_key(field.name) not in LABEL_NAMES]
    overflow = _overflow(layout, columns, len(rows))
    reserved += overflow
    if is_guarded(names):
        reserved += columns.named(column_keys([SUGGESTED_LABEL, DOUBT]))
    group_column = time_column = None
    if options.group_column:
        group_column = columns.find(options.group_column, "The column of --group-by or --by")
    if options.time_column:
        time_column = columns.find(options.time_column, "--split-by")
    layout = replace(layout, group_column=group_column, time_column=time_column)
    # `--by label` is meaningful, so a column that is named like labels stays available.
    chosen = filter(None, [group_column, time_column])
    reserved += [column for column in chosen if column_key(column.name) not in LABEL_NAMES]

    label_columns = [_find_label(columns, name) for name in options.label_column]
    if labelled and responses and not label_columns:
        label_columns = [columns.guess_label(excluded=set(fields) - set(responses))]
    label_columns = label_columns or list(layout.label_columns)
    usual = [columns.matches(name) for name in options.usual_label_columns]
    if not (label_columns or is_sheet) and all(len(matches) == 1 for matches in usual):
        label_columns = [column for (column,) in usual]
    text_columns = _sheet_text_columns(columns, rows, options) if is_sheet else []
    text_columns = text_columns or _text_columns(columns, options, reserved, label_columns)
    if layout.format in JSON_FORMATS and not options.text_column:
        _refuse_other_text_field(columns, rows, text_columns)
    layout = replace(layout, text_columns=text_columns, num_overflow_columns=len(overflow))
    if not labelled:
        return replace(layout, label_columns=(), status_column=None)

    if not label_columns:
        label_columns = [columns.guess_label(excluded=reserved + text_columns)]
        layout = replace(layout, has_guessed_labels=not columns.named(LABEL_NAMES, label_columns))
    if shared := set(text_columns) & set(label_columns):
        raise KimCNNError(
            f"Texts and labels need a column each; got {shared.pop()} for both. "
            "Change --text-column or --label-column."
        )
    are_indicators = [_are_indicators(filled[column]) for column in label_columns]
    unused = sorted(set(fields).difference(text_columns, label_columns, reserved))
    return replace(
        layout,
        label_columns=label_columns,
        date_column=next((each for each in unused if are_dates(filled[each])), None),
        has_indicator_columns=len(label_columns) > 1 and any(are_indicators),
        doubts=(*layout.doubts, *_review_doubts(columns, unused)),
    )


def _fields(
    names: Sequence[str], rows: Sequence[Sequence[Any]], options: FileOptions
) -> Iterator[Column]:
    """Yield each column, or in its place the fields of the objects that it holds."""
    requested = [*options.text_column, *options.label_column]

    def expand(column: Column) -> Iterator[Column]:
        values = [value for value in map(column.value, rows) if value is not None]
        are_objects = values and all(isinstance(value, dict) for value in values)
        if not are_objects or len(column.keys) == _MAX_FIELD_DEPTH:
            yield column
            return
        # Objects that hold a row's labels stay whole, unless a field inside them was asked for.
        hold_labels = all(is_indicator_dict(value) or "choices" in value for value in values)
        if hold_labels and not any(name.startswith(f"{column.name}.") for name in requested):
            yield column
            return
        for key in dict.fromkeys(key for value in values for key in value):
            name = f"{column.name}.{key}"
            yield from expand(column._replace(name=name, keys=(*column.keys, key)))

    for position, name in enumerate(names):
        yield from expand(Column(name=name.strip(), position=position))


def _overflow(layout: Layout, columns: _Columns, num_rows: int) -> list[Column]:
    """Return the last columns below a header or in a sheet that are unnamed and mostly empty."""
    overflow = []
    for column, cells in reversed(list(columns.cells.items())[1 : len(layout.names)]):
        if not (layout.header_line or layout.sheet) or column.name or len(cells) >= num_rows / 2:
            break
        overflow.append(column)
    return overflow


def _find_label(columns: _Columns, name: str) -> Column:
    """Return the column that `--label-column` names, preferring an export's question so named."""
    responses = columns.matches(f"{json_records.RESPONSES_FIELD}.{name}")
    return responses[0] if responses else columns.find(name, "--label-column")


def _sheet_text_columns(
    columns: _Columns, rows: Sequence[Sequence[Any]], options: FileOptions
) -> list[Column]:
    """Return the text columns of a labelling sheet, or none to choose them as in any table."""
    if options.text_column:
        return []
    # A kept column of objects may have fields with the same names.
    own = {column.name: column for column in columns.cells if not column.keys}
    if TEXT_COLUMNS not in own:
        has_usual = all(map(columns.matches, options.usual_text_columns))
        return columns.named(["text"]) if "line" in own and not has_usual else []
    listed = next(filter(None, map(own[TEXT_COLUMNS].value, rows)), None)
    try:
        return [own[name] for name in json.loads(to_text(listed))]
    except (ValueError, TypeError, KeyError):
        raise columns.error(
            f"A sheet's {TEXT_COLUMNS} must list columns that it has; got {listed!r:.80}."
        ) from None


def _text_columns(
    columns: _Columns, options: FileOptions, reserved: list[Column], label_columns: list[Column]
) -> list[Column]:
    """Return the text columns that the user named, or else the usual ones, or else a guess."""
    if options.text_column:
        return [columns.find(name, "--text-column") for name in options.text_column]
    usual = []
    for name in options.usual_text_columns:
        matches = columns.matches(name)
        # A number fits almost any file, so it must not choose ids.
        if len(matches) == 1 and not (name.isdecimal() and _are_codes(columns.cells[matches[0]])):
            usual += matches
    if 0 < len(usual) < len(options.usual_text_columns):
        raise KimCNNError(
            f"The model's texts are in the columns {list(options.usual_text_columns)}, and "
            f"{columns.source} has only some of them. Add the others, or choose with --text-column."
        )
    named_labels = columns.named(LABEL_NAMES)
    if not label_columns and len(named_labels) == 1 and len(columns.cells) > 1:
        label_columns = named_labels
    return usual or [columns.guess_text(excluded=reserved + label_columns)]


def _refuse_other_text_field(
    columns: _Columns, rows: Sequence[Sequence[Any]], text_columns: list[Column]
) -> None:
    """Refuse JSON in which some objects have their text under another key than the rest."""
    with_text = [row for row in rows if any(each.value(row) is not None for each in text_columns)]
    filled = [column for column, cells in columns.cells.items() if cells]
    apart = [column for column in filled if all(column.value(row) is None for row in with_text)]
    if rivals := columns.likely_texts(apart):
        raise columns.error(f"Some rows have no {text_columns[0]}, and have {rivals[0]} instead.")


def _are_indicators(cells: list[str]) -> bool:
    return bool(cells) and all(parse_indicator(cell) is not None for cell in cells)


def _review_doubts(columns: _Columns, unused: list[Column]) -> Iterator[str]:
    """Yield a warning for each column that seems to say whether a row's label is right."""
    for column in unused:
        values = sorted(set(columns.cells[column]))
        if re.fullmatch(_REVIEW_NAME, column_key(column.name)) and len(values) in (2, 3):
            yield (
                f"every row is used, although column {column} holds {values}. "
                "If that column marks some labels as wrong, remove those rows."
            )
