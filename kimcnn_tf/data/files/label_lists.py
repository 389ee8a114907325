"""Parse lists of labels as Python, NumPy, JSON, R, Spark and databases print them in a cell."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Collection

from kimcnn_tf.data.files.cells import NESTED, to_cell
from kimcnn_tf.errors import KimCNNError

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_CONSTRUCTOR = r"(?i:c|list|vector|seq|\w*array\w*|\w*set)?"  # as in c(...) or WrappedArray(...)
_LIST = rf"{_CONSTRUCTOR}[\[({{]+(?P<items>.*?)[\])}}]+(?:, dtype=.*\))?|character\(0\)"
_ITEM = rf"\s*({_QUOTED}|[\d.]+(?= [\d ])|[^,;|]+)"  # NumPy puts only spaces between numbers
_NESTED_START = rf"\[?\{{\s*({_QUOTED})\s*:|\[\["  # an object, or a list of objects or lists
_NUMPY_SCALAR = rf"np\.\w+\(({_QUOTED}|[\d.]+)\)"  # as in np.str_('a')
_SIGN_OF_LIST = r"[,'\"]|^\W+[\d\s.]*\W$"  # a comma, a quote, or brackets round numbers or nothing
_INTERVAL = r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)"  # a class such as (0, 2], as pandas.cut names it
_R_RANGE = r"(?P<first>\d{1,4}):(?P<last>\d{1,4})"  # R prints c(4, 5) as 4:5


def parse_label_lists(cells: Collection[str], source: str) -> dict[str, tuple[str, ...]]:
    """Return the labels of each cell that is a printed list.

    The cells are judged together: "[urgent]" is a list only if others show that brackets make
    lists in this file.
    """
    lists = {}
    for cell in cells:
        labels = _parse_list(cell.strip(), source)
        if labels is not None:
            lists[cell] = labels
    if not any(re.search(_SIGN_OF_LIST, cell) for cell in lists):
        return {}
    if any(re.fullmatch(_INTERVAL, cell.strip()) and "'" not in cell for cell in lists):
        return {}

    is_from_r = any(cell.startswith("c(") for cell in lists)
    if is_from_r:
        for cell in cells:
            match = re.fullmatch(_R_RANGE, cell)
            if match:
                numbers = range(int(match["first"]), int(match["last"]) + 1)
                lists[cell] = tuple(map(str, numbers))
    return lists


def _parse_list(cell: str, source: str) -> tuple[str, ...] | None:
    """Return the labels in a cell, or None if it does not look like a list."""
    if re.match(_NESTED_START, cell):
        return _parse_nested(cell, source)
    cell = re.sub(_NUMPY_SCALAR, r"\1", cell)
    match = re.fullmatch(_LIST, cell, re.DOTALL)
    if not match or _is_remark(cell):
        return None
    labels = [_unquote(item) for item in re.findall(_ITEM, match["items"] or "")]
    return tuple(label for label in labels if label)


def _is_remark(cell: str) -> bool:
    """Return whether the brackets are part of a class's name, as in "(none)" or "[a] or [b]"."""
    starts_with_bracketed_word = re.match(r"\([^\W\d]", cell)
    outside_quotes = re.sub(_QUOTED, "", cell)
    continues_after_bracket = re.search(r"[\])] ", outside_quotes)
    return bool(starts_with_bracketed_word or continues_after_bracket)


def _parse_nested(cell: str, source: str) -> tuple[str, ...]:
    """Return the labels in a JSON or Python literal such as {"choices": ["a", "b"]}."""
    python_literal = re.sub(r"(?<=: )(true|false)\b", lambda word: word.group().title(), cell)
    with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        labels = to_cell(ast.literal_eval(python_literal))
        if isinstance(labels, tuple):
            return labels
        if labels is not NESTED:
            return (labels,)
    raise KimCNNError(
        f"{source}: a label cell must name classes; got {cell[:60]!r}. "
        "Replace it with a class's name, or a list of names."
    )


def _unquote(item: str) -> str:
    """Return a list's item without its quotes and escapes."""
    if not re.fullmatch(_QUOTED, item):
        return item.strip()
    try:
        return ast.literal_eval(item).strip()
    except (SyntaxError, ValueError):  # a backslash that starts no escape
        return item[1:-1]
