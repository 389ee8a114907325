"""Take the text and the label cell from each row of a table, strictly by its layout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kimcnn_tf.data.files.cells import NESTED, Cell, Row, is_blank, parse_indicator, to_cell
from kimcnn_tf.data.files.columns import column_key
from kimcnn_tf.data.files.exports import Export
from kimcnn_tf.data.files.irregularities import Irregularities
from kimcnn_tf.data.files.layout import Layout
from kimcnn_tf.data.files.voting import Vote, resolve_votes
from kimcnn_tf.errors import KimCNNError

_MAX_NAME_LENGTH = 100  # only this much of a long text is compared with a column's name


@dataclass(frozen=True)
class RowReader:
    """Reads the rows that `LayoutSniffer` returns. `source` names the file in messages."""

    layout: Layout
    source: str
    irregularities: Irregularities

    def texts(self, rows: Iterator[Row]) -> Iterator[tuple[int, str, Sequence[Any]]]:
        """Yield each row's line number, its text, and its cells padded to the table's width."""
        header_keys = [column_key(name) for name in self.layout.column_names]
        width = len(header_keys)
        last_column = self._last_column(header_keys)
        # Joined files repeat their header. In a lone column, it could as well be a text.
        header_may_repeat = bool(self.layout.header_line) and width > 1
        for line, cells in rows:
            if len(cells) > last_column + 1:
                self._check_extra_cells(cells, last_column, line)
            if len(cells) < width:
                cells = list(cells) + [""] * (width - len(cells))
            text = self._text(cells, line)
            if header_may_repeat and _is_header(cells, header_keys, last_column):
                self.irregularities.add("repeated headers skipped", line)
            else:
                yield line, text, cells

    def labelled_texts(self, rows: Iterator[Row]) -> Iterator[tuple[int, str, Cell]]:
        """Return each example's line number, text and label cell, after any annotators' vote."""
        export = self.layout.export
        if not export or not export.dropped_statuses:
            return (
                (line, text, self._label(cells, line)) for line, text, cells in self.texts(rows)
            )
        status_is_label = self.layout.status_column in self.layout.label_columns
        one_label_per_row = export.one_label_per_row and not status_is_label
        return resolve_votes(self._votes(rows, export), one_label_per_row, self.irregularities)

    def _last_column(self, header_keys: list[str]) -> int:
        """Return the last column that a row may fill: the last that is named or used."""
        if not self.layout.header_line:
            return len(header_keys) - 1
        columns = [column for column, key in enumerate(header_keys) if key]
        columns += self.layout.text_columns
        columns += self.layout.label_columns
        return max(columns)

    def _check_extra_cells(self, cells: Sequence[Any], last_column: int, line: int) -> None:
        """Refuse filled cells after `last_column`, unless a text spills into unnamed columns."""
        if all(map(is_blank, cells[last_column + 1 :])):
            return
        width = len(self.layout.column_names)
        fits_table = all(map(is_blank, cells[width:]))
        if last_column not in self.layout.text_columns or not fits_table:
            raise KimCNNError(
                f"{self.source}, line {line}: every row must have {last_column + 1} cells; this "
                f"one has {len(cells)}. Remove the extra one, or quote a text that holds the "
                "delimiter."
            )
        self.irregularities.add("rows that spill into unnamed columns, which are not read", line)

    def _text(self, cells: Sequence[Any], line: int) -> str:
        """Return the row's text, with a line for each of its text columns that is filled."""
        columns = self.layout.text_columns
        first_value = cells[columns[0]]
        if len(columns) == 1 and isinstance(first_value, str):
            return first_value
        parts = []
        for column in columns:
            cell = self._cell(cells, column, line)
            if cell:
                parts.append(cell if isinstance(cell, str) else " ".join(cell))
        return "\n".join(parts)

    def _label(self, cells: Sequence[Any], line: int) -> Cell:
        """Return the row's label cell. Several label columns give a tuple of labels."""
        columns = self.layout.label_columns
        if len(columns) == 1:
            return self._cell(cells, columns[0], line)
        values = {column: str(self._cell(cells, column, line)).strip() for column in columns}
        if not self.layout.has_indicator_columns:
            return tuple(value for value in values.values() if value)

        invalid = [value for value in values.values() if parse_indicator(value) is None]
        if invalid:
            raise KimCNNError(
                f"{self.source}, line {line}: a class's column must hold 0 or 1; got {invalid}. "
                "Correct the row, or check --label-column."
            )
        applying = [column for column, value in values.items() if parse_indicator(value)]
        return tuple(self.layout.column_names[column] or str(column + 1) for column in applying)

    def _cell(self, cells: Sequence[Any], column: int, line: int) -> Cell:
        """Return one value as a string or a tuple of strings, and refuse a nested one."""
        cell = to_cell(cells[column])
        if cell is NESTED:
            raise KimCNNError(
                f"{self.source}, line {line}: texts and labels must be plain values or lists of "
                f"them; column {self.layout.column_names[column]!r} holds nested ones. "
                "Choose another column, or flatten this one."
            )
        return cell

    def _votes(self, rows: Iterator[Row], export: Export) -> Iterator[Vote]:
        """Yield an export's rows as votes, without those that are cancelled or have no label."""
        layout = self.layout
        for line, text, cells in self.texts(rows):
            status = _optional_cell(cells, layout.status_column).strip().lower()
            annotator = _optional_cell(cells, layout.annotator_column)
            label = self._label(cells, line)
            vote = Vote(line=line, text=text, label=label, annotator=annotator)
            # If the user takes Prodigy's statuses as the labels, "reject" is a class.
            is_class = status == "reject" and label == "reject"
            if status in export.dropped_statuses and not is_class:
                status_name = _optional_cell(layout.column_names, layout.status_column)
                self.irregularities.add(f"rows left out for {status_name} = {status}", line)
                if status == "reject" and export.one_label_per_row:
                    yield vote._replace(accepts=False)
            elif label == "":
                self.irregularities.add("rows left out because nobody labelled them", line)
            else:
                yield vote


def _is_header(cells: Sequence[Any], header_keys: list[str], last_column: int) -> bool:
    """Return whether a row repeats the header. One cell is compared first, to save time."""
    last_cell = str(cells[last_column])[:_MAX_NAME_LENGTH]
    if column_key(last_cell) != header_keys[last_column]:
        return False
    return header_keys == [column_key(str(cell or "")) for cell in cells[: len(header_keys)]]


def _optional_cell(cells: Sequence[Any], column: int | None) -> str:
    if column is None:
        return ""
    return str(cells[column])
