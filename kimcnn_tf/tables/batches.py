"""The batches that every kind of input is read into."""

from __future__ import annotations

from typing import NamedTuple

import pyarrow as pa

# A batch ends at about this size, which bounds the memory, and is a fair Parquet row group.
BATCH_BYTES = 2**22
MAX_BATCH_ROWS = 2**16  # or at this many rows, however short they are


class TextBatch(NamedTuple):
    """Some rows of a table.

    Attributes:
        columns: Every column of the input.
        texts: Each row's text, as `join_texts` returns it.
    """

    columns: pa.RecordBatch
    texts: pa.Array
