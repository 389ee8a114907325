"""Lists of labels as Python, NumPy, JSON, R, Spark and databases print them in a cell."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Collection

from kimcnn_tf.data.files.table import NESTED, cell_text
from kimcnn_tf.errors import KimCNNError

_KINDS = r"(?i:c|list|vector|seq|\w*array\w*|\w*set)?"
_LIST = rf"{_KINDS}[\[({{]+(.*?)[\])}}]+(?:, dtype=.*\))?|character\(0\)"
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_INTERVAL = r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)"  # a class, as pandas.cut names it


def read_lists(cells: Collection[str], source: str) -> dict[str, tuple[str, ...]]:
    """The cells that are lists. [urgent] is one only if others show that brackets make lists."""
    lists = {c: labels for c in cells if (labels := _labels(c.strip(), source)) is not None}
    if not any(re.search(r"[,'\"]|^\W+[\d\s.]*\W$", cell) for cell in lists):
        return {}
    if any(re.fullmatch(_INTERVAL, cell.strip()) and "'" not in cell for cell in lists):
        return {}
    if any(cell.startswith("c(") for cell in lists):  # R prints 4, 5 as 4:5
        for found in filter(None, (re.fullmatch(r"(\d{1,4}):(\d{1,4})", cell) for cell in cells)):
            lists[found[0]] = tuple(map(str, range(int(found[1]), int(found[2]) + 1)))
    return lists


def _labels(cell: str, source: str) -> tuple[str, ...] | None:
    if re.match(rf"\[?\{{\s*({_QUOTED})\s*:|\[\[", cell):
        python = re.sub(r"(?<=: )(true|false)\b", lambda word: word[0].title(), cell)
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            if (labels := cell_text(ast.literal_eval(python))) is not NESTED:
                return (labels,) if isinstance(labels, str) else labels
        raise KimCNNError(f"{source}: a label cell must name classes; got {cell[:60]!r}. Mend it.")
    cell = re.sub(rf"np\.\w+\(({_QUOTED}|[\d.]+)\)", r"\1", cell)
    found = re.fullmatch(_LIST, cell, re.DOTALL)
    is_remark = re.match(r"\([^\W\d]", cell) or re.search(r"[\])] ", re.sub(_QUOTED, "", cell))
    if not found or is_remark:  # such as (none), or [a] or [b]
        return None
    items = re.findall(rf"\s*({_QUOTED}|[\d.]+(?= [\d ])|[^,;|]+)", found[1] or "")
    return tuple(filter(None, map(_unquoted, items)))


def _unquoted(item: str) -> str:
    with contextlib.suppress(SyntaxError, ValueError):  # a backslash that starts no escape
        return (ast.literal_eval(item) if re.fullmatch(_QUOTED, item) else item).strip()
    return item[1:-1]
