"""Recognise a file's format by its suffix or its first bytes, and parse fastText and Parquet."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kimcnn_tf.data.files.cells import SAMPLE_ROWS, NumberedRecord, Row
from kimcnn_tf.data.files.lines import Line
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.startup import require_pyarrow

FORMAT_BY_SUFFIX = {
    "csv": "csv",
    "tsv": "csv",
    "tab": "csv",
    "psv": "csv",
    "json": "jsonl",  # the content tells an array from JSON Lines
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "parquet": "parquet",
    "xlsx": "xlsx",
}
MAGIC_BYTES = 4  # a binary format is recognised by this many bytes at its start
BINARY_FORMAT_BY_MAGIC = {
    b"PAR1": "parquet",
    b"PK\3\4": "xlsx",
    b"\xd0\xcf\x11\xe0": "xlsx",  # really .xls, which `read_xlsx` refuses with advice
}
_PARQUET_BUFFER = 2**20  # bytes; without a buffer, whole row groups are read at once
_NO_CLASS_ID = -1  # what Hugging Face stores for a row without a label
_SIGN_OF_FASTTEXT = re.compile(r"(?<!\S)__label__\S", re.IGNORECASE)
# A comma or semicolon after a label only separates it from the text or from the next label.
_FASTTEXT_LABEL = re.compile(
    r"(?<![^\s,;])__label__(\S+?)(?:\s*[,;](?=\s|$|__label__)|(?=\s|$))", re.IGNORECASE
)
_LEADING_FASTTEXT_LABEL = re.compile(r"^__label__[^\s,;|]+ ")


def is_fasttext(lines: Sequence[str], named_as_table: bool = False) -> bool:
    """Return whether most lines have a `__label__`.

    In a file that is `named_as_table`, it must start the line, and no delimiter may follow it.
    """
    pattern = _LEADING_FASTTEXT_LABEL if named_as_table else _SIGN_OF_FASTTEXT
    num_labelled = sum(1 for line in lines if pattern.search(line))
    return num_labelled > len(lines) / 2


def read_fasttext(lines: Iterator[Line]) -> Iterator[Row]:
    """Yield rows of two cells: the text, and the list of its labels."""
    for number, line in lines:
        text = _FASTTEXT_LABEL.sub("", line).strip()
        labels = _FASTTEXT_LABEL.findall(line)
        yield number, [text, labels or ""]


def read_parquet(file: Any, source: str) -> Iterator[NumberedRecord]:
    """Yield a Parquet file's records, a batch at a time, with any class ids as their names."""
    require_pyarrow(f"{source} is Parquet, which")
    import pyarrow.parquet  # slow to import, and most files do not need it

    try:
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=_PARQUET_BUFFER, pre_buffer=False)
        batches = parquet.iter_batches(SAMPLE_ROWS)
        class_names = _class_names(parquet.schema_arrow.metadata or {})
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, start=1):
            for column in class_names.keys() & record.keys():
                record[column] = _name_classes(record[column], class_names[column])
            yield number, record
    except pyarrow.ArrowException as error:
        raise KimCNNError(f"{source} is not Parquet ({error}). Export it again.") from error


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Return the names of the classes in each column that Hugging Face marked as a `ClassLabel`."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"].items()
    except (LookupError, ValueError, TypeError, AttributeError):  # another program wrote the file
        return {}
    class_names = {}
    for column, feature in features:
        match feature:  # one label, or a list of labels in either of two spellings
            case (
                {"names": list(names)}
                | {"feature": {"names": list(names)}}
                | [{"names": list(names)}]
            ):
                class_names[column] = names
    return class_names


def _name_classes(value: Any, names: list[str]) -> Any:
    """Return the name for a class id or for each in a list, and None for a missing label."""
    if isinstance(value, list):
        return [_name_classes(item, names) for item in value]
    if value == _NO_CLASS_ID:
        return None
    if isinstance(value, int) and 0 <= value < len(names):
        return names[value]
    return value
