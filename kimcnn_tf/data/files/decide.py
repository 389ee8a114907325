"""Deciding a file's layout from a sample: its format, then its header, then its columns."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kimcnn_tf.data.files import delimited, exports, formats
from kimcnn_tf.data.files.columns import TEXT_NAMES, Columns, column, column_key, find_start
from kimcnn_tf.data.files.layout import FileOptions, Layout
from kimcnn_tf.data.files.lines import read_lines, suffix
from kimcnn_tf.data.files.table import SAMPLE_ROWS, Irregularities, Row, cell_text, flag, is_blank
from kimcnn_tf.data.streaming import sampled
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import logger

log = logger(__name__)

_MAGIC = {b"PAR1": "parquet", b"PK\3\4": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}  # the last is .xls
_DOUBTS = (
    r"(is |was )?(answer|verdict|correct|valid|accept|approve|reject|skip|cancel|discard).{,3}"
)


@dataclass
class LayoutSniffer:
    path: Path
    options: FileOptions
    labelled: bool
    irregular: Irregularities
    size: int = SAMPLE_ROWS

    def decide(self, file: Any) -> tuple[Layout, Iterator[Row]]:
        """The layout, and the rows below the header."""
        source, options, is_file = str(self.path), self.options, self.path.is_file()
        named = options.format or formats.SUFFIXES.get(suffix(self.path))
        layout = Layout(_MAGIC.get(file.peek(4)[:4], named or ""))
        if layout.format not in _MAGIC.values():
            live = not (self.labelled or is_file)
            head, lines = sampled(read_lines(file, self.path, options.encoding), self.size, live)
            self.size = 1 if live and len(head) == 1 else self.size  # its writer may be waiting
            layout = self._format([text for _, text in head], named)
        elif not (is_file and isinstance(file, io.BufferedReader)):
            file = io.BytesIO(file.read())  # their readers seek

        if layout.format == "lines":
            return replace(layout, names=[""]), ((n, [text.rstrip("\r\n")]) for n, text in lines)
        if layout.format == "fasttext":
            return replace(layout, labels=[1]), formats.fasttext(lines)
        if layout.dialect:
            rows = delimited.read(
                lines, layout.dialect, not options.quoting, source, self.irregular
            )
            layout, rows = self._header(layout, rows)
        elif layout.format == "xlsx":
            layout, rows = self._header(layout, formats.spreadsheet(file, source, self.irregular))
        elif layout.format == "parquet":
            layout, rows = self._fields(layout, formats.parquet(file, source))
        else:
            records = formats.json_records(lines, layout.format == "json", source)
            layout, rows = self._fields(layout, records)
        sample, rows = sampled(rows, self.size)
        columns = Columns(source, layout.names, _as_texts(sample))
        return self._columns(layout, columns) if sample else Layout(layout.format), rows

    def _format(self, sample: list[str], named: str | None) -> Layout:
        """The content outweighs the file's name. Texts with no sign of a format are lines."""
        options, head = self.options, [line.strip() for line in sample if line.strip()][:20] or [""]
        kind, delimiter = options.format, delimited.spelt(options.delimiter)
        if not (kind or delimiter or options.quoting):
            if named == "jsonl" or re.match(r'\[?\s*\{\s*"', "".join(head[:3])):
                kind = "json"
            elif formats.is_fasttext(head, bool(named)):
                kind = "fasttext"
        if kind in ("json", "jsonl"):
            return Layout("json" if head[0].startswith("[") else "jsonl")
        if kind in ("fasttext", "lines"):
            return Layout(kind)
        first = [column_key(cell) for cell in re.split(f"[{delimited.DELIMITERS}]", head[0])]
        has_header = len(first) > 1 and "text" in first and all(len(n.split()) < 3 for n in first)
        is_told = delimiter or options.quoting or options.text_column or options.header
        if not (is_told or named or self.labelled or has_header):
            return Layout("lines")
        delimiter = "\t" if kind == "tsv" and not delimiter else delimiter
        is_named = not {*TEXT_NAMES, *map(column_key, options.text_column)}.isdisjoint(first)
        if not self.labelled and (len(first) == 1 if is_named else delimited.is_prose(head)):
            delimiter = delimiter or delimited.NO_DELIMITER
        return Layout("csv", delimited.decide_dialect(sample, delimiter, options.quoting))

    def _fields(self, layout: Layout, records: exports.Records) -> tuple[Layout, Iterator[Row]]:
        export, records = exports.unnested(records, self.labelled, str(self.path))
        asked = [*self.options.text_column, *self.options.label_column]
        names, rows = formats.as_table(records, self.size, asked)
        return replace(layout, names=names, export=export), rows

    def _header(self, layout: Layout, rows: Iterator[Row]) -> tuple[Layout, Iterator[Row]]:
        sample, rows = sampled(self._filled(rows), self.size)
        if not (cells := _as_texts(sample)):
            return layout, rows
        start, found, is_sure = find_start(
            cells, [*self.options.text_column, *self.options.label_column]
        )
        has_header = found if self.options.header is None else self.options.header
        if not is_sure and self.options.header is None:
            reading = (
                "the header. If it is a row, pass --no-header"
                if found
                else "a row. If it is the header, pass --header"
            )
            log.warning(f"{self.path}: {cells[start]} is read as {reading}.")
        start = start if has_header or self.labelled else 0  # that title may be an empty text
        for line, _ in sample[:start]:
            self.irregular.add("title rows skipped", line)
        body = cells[start + has_header :]
        names = cells[start] if has_header else [""] * sorted(map(len, body))[len(body) // 2]
        if body and all(len(row) == len(names) + 1 and row[0].isdigit() for row in body):
            names = ["", *names]  # R's row numbers have no name
        layout = replace(layout, names=names, header=sample[start][0] if has_header else None)
        return layout, itertools.islice(rows, start + has_header, None)

    def _filled(self, rows: Iterator[Row]) -> Iterator[Row]:
        blanks, started = list[int](), False
        for line, cells in rows:
            if cells != [""] and all(map(is_blank, cells)):
                blanks.append(line)
                continue
            for blank in blanks:
                if started and not self.labelled and len(cells) == 1:  # a lone column's empty text
                    yield blank, [""]
                else:
                    self.irregular.add("empty rows skipped", blank)
            blanks, started = [], True
            yield line, cells

    def _columns(self, layout: Layout, columns: Columns) -> Layout:
        export, verdict = exports.identify(columns, layout.format, layout.export)
        # Neither a tool's own columns nor cells that spill into unnamed ones are candidates.
        taken = columns.called(exports.BOOKKEEPING) if export else []
        taken += columns.spills() if layout.header else []
        labels = [self._label(columns, name) for name in self.options.label_column]
        if export and export.unnest:  # the task's own fields are never its labels
            answers = [i for i, name in enumerate(layout.names) if name.startswith(exports.ANSWERS)]
            own = [i for i in range(len(layout.names)) if i not in answers]
            labels = labels or ([columns.label(own)] if self.labelled else answers)
            taken += answers
        labels = labels or columns.called([export.labels] if export and export.labels else [])
        text = [columns.named(name, "--text-column") for name in self.options.text_column]
        text = text or [columns.text(taken + (labels or columns.evident_label()))]
        if both := set(text) & set(labels):
            name = columns.describe(both.pop())
            raise KimCNNError(f"Texts and labels need a column each; got {name} for both.")
        if not self.labelled:
            return replace(layout, text=text)

        labels = labels or [columns.label(taken + text)]
        values = [set(column(columns.sample, i)) for i in range(len(layout.names))]
        for i, name in enumerate(layout.names):
            is_used = i in (*text, *labels, verdict) or (export and i in taken)
            if not is_used and 1 < len(values[i]) < 4 and re.fullmatch(_DOUBTS, column_key(name)):
                log.warning(
                    f"{self.path}: every row counts, although column {name!r} holds "
                    f"{sorted(values[i])}. Remove the rows whose label it denies."
                )
        flags = any(values[i] and None not in map(flag, values[i]) for i in labels)
        return replace(
            layout,
            text=text,
            labels=labels,
            flags=flags and len(labels) > 1,
            export=export,
            verdict=verdict,
            annotator=next(iter(columns.called(exports.ANNOTATORS) if export else ()), None),
        )

    def _label(self, columns: Columns, name: str) -> int:
        answers = columns.called([column_key(f"{exports.ANSWERS}.{name}")])
        return answers[0] if answers else columns.named(name, "--label-column")


def _as_texts(rows: Sequence[Row]) -> list[list[str]]:
    cells = (map(cell_text, values) for _, values in rows)
    return [[c.strip() if isinstance(c, str) else ",".join(c) for c in row] for row in cells]
