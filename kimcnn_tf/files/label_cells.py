"""Decide whether a file's label cells hold one label each or several, and parse them."""

import ast
import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from kimcnn_tf.config import MAX_CLASS_NAME
from kimcnn_tf.data.labels import label_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.files.cells import NESTED, Cell, to_cell
from kimcnn_tf.progress import logger
from kimcnn_tf.text.texts import without_surrogates

log = logger(__name__)

LabelsByCell = dict[Cell, tuple[str, ...]]

_MIN_MULTI_LABEL_SHARE = 0.005  # fewer cells like "a,b" than this are slips, not a multi-label task
_DEFAULT_SEPARATOR = ",;|"  # stands for any one of these three characters
_DETECTED_SEPARATORS = (_DEFAULT_SEPARATOR, "#")  # doccano writes a#b
# These are never split at unasked. A warning suggests one where it seems to join classes.
_SUGGESTED_SEPARATORS = ("/", "+", "&", ":", "^", "~", "，", "、", "；", "\n", "\t", " ", " and ")
_MAX_CELL_LENGTH = 100_000  # a longer one is refused before any search for lists in it
_SQL_NULL = "\\N"  # as databases dump a missing value
_INDICATORS = {"0": False, "1": True, "false": False, "true": True}

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_CONSTRUCTOR = r"(?i:c|list|vector|seq|\w*array\w*|\w*set)?"  # as in c(...) or WrappedArray(...)
_LIST = rf"{_CONSTRUCTOR}[\[({{]+(?P<items>.*?)[\])}}]+(?:, dtype=.*\))?|character\(0\)"
_ITEM = rf"\s*({_QUOTED}|[\d.]+(?= [\d ])|[^,;|]+)"  # NumPy puts only spaces between numbers
_NESTED_START = rf"\[?\{{\s*({_QUOTED})\s*:|\[\["  # an object, or a list of objects or lists
_NUMPY_SCALAR = rf"np\.\w+\(({_QUOTED}|[\d.]+)\)"  # as in np.str_('a')
_SIGN_OF_LIST = r"[,'\"]|^\W+[\d\s.]*\W$"  # a comma, a quote, or brackets round numbers or nothing
_INTERVAL = r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)"  # a class such as (0, 2], as pandas.cut names it
_R_RANGE = r"(?P<first>\d{1,4}):(?P<last>\d{1,4})"  # R prints c(4, 5) as 4:5


class ParsedLabels(NamedTuple):
    """What a file's label cells mean."""

    by_cell: dict[Cell, Cell | None]  # a tuple in a multi-label task; None if the label is missing
    separator: str | None  # at which the cells were split


def parse_label_cells(
    cell_counts: Counter[Cell], multi_label: bool | None, separator_option: str | None, source: str
) -> ParsedLabels:
    """Return the label or labels that each distinct cell stands for.

    Args:
        cell_counts: How many rows have each label cell.
        multi_label: Whether the task is multi-label, or None to let the cells decide.
        separator_option: The value of `--label-separator`, or None to detect the separator.
        source: The file's name, for messages.
    """
    if len(longest := max(cell_counts, key=len, default="")) > _MAX_CELL_LENGTH:
        check_class_name(str(longest), source)
    lists: LabelsByCell = {cell: cell for cell in cell_counts if isinstance(cell, tuple)}
    separator = None
    if separator_option != "none":
        strings = [cell for cell in cell_counts if isinstance(cell, str)]
        lists.update(_parse_label_lists(strings, source).items())
        separator = separator_option
    if separator_option is None:
        evident = (each for each in _DETECTED_SEPARATORS if _separates(each, cell_counts, lists))
        separator = next(evident, _DEFAULT_SEPARATOR if multi_label else None)

    labels_by_cell = _split_cells(cell_counts, lists, separator)
    positions = _indicator_positions(labels_by_cell, source)
    if positions:
        has_row_of_zeros = any(labels_by_cell[cell] and not positions[cell] for cell in positions)
        if multi_label is None and has_row_of_zeros:
            multi_label = True
        labels_by_cell = positions
        lists = positions

    cells_with_several = [cell for cell, labels in labels_by_cell.items() if len(labels) > 1]
    if multi_label is None and cells_with_several:
        multi_label = True
        log.warning(
            f"{source}: rows such as {cells_with_several[0]!r} have several labels, so the task "
            "is multi-label. --no-multi-label makes each combination a class."
        )
    if separator_option is None and not cells_with_several and multi_label is not False:
        _suggest_separator(cell_counts, lists, source)

    if multi_label:
        by_cell = _spell_classes(labels_by_cell, source)
        return ParsedLabels(by_cell=dict(by_cell), separator=separator)
    return ParsedLabels(by_cell=_one_label_each(labels_by_cell, lists, source), separator=None)


def _indicator_positions(labels_by_cell: LabelsByCell, source: str) -> LabelsByCell | None:
    """Return the positions of the ones if the cells are lists such as [0, 1, 1], or else None."""
    keys_by_cell = {
        cell: [label_key(label).removesuffix(".") for label in labels]  # NumPy prints 1.0 as "1."
        for cell, labels in labels_by_cell.items()
    }
    filled = [keys for keys in keys_by_cell.values() if keys]
    if not filled or not all(key in _INDICATORS for keys in filled for key in keys):
        return None
    lengths = sorted({len(keys) for keys in filled})
    if len(lengths) > 1 and max(lengths) > 2:
        raise KimCNNError(
            f"{source}: lists with a 0 or 1 for each class must be equally long; got the lengths "
            f"{lengths}. Correct the rows, or list the classes' names instead."
        )
    if min(lengths) == 1:  # the classes are called 0 and 1
        return None
    log.info(f"{source}: each list has a 0 or 1 for the classes 0 to {max(lengths) - 1}.")
    return {
        cell: tuple(str(position) for position, key in enumerate(keys) if _INDICATORS[key])
        for cell, keys in keys_by_cell.items()
    }


def _split_cells(cells: Iterable[Cell], lists: LabelsByCell, separator: str | None) -> LabelsByCell:
    """Return each cell's labels: those in `lists`, or else its pieces between separators."""
    pattern = re.escape(separator or "\0")
    if separator == _DEFAULT_SEPARATOR:
        pattern = f"[{_DEFAULT_SEPARATOR}]"

    labels_by_cell: LabelsByCell = {}
    for cell in cells:
        if isinstance(cell, tuple) or cell in lists:
            labels_by_cell[cell] = lists[cell]
        elif cell.strip() == _SQL_NULL:
            labels_by_cell[cell] = ()
        else:
            pieces = [piece.strip().strip("'\"") for piece in re.split(pattern, cell)]
            labels_by_cell[cell] = tuple(piece for piece in pieces if piece)
    return labels_by_cell


def _separates(separator: str, cell_counts: Counter[Cell], lists: LabelsByCell) -> bool:
    """Return whether the separator stands between labels, and not inside class names.

    The cell "billing, refund" is two labels only if those are also used apart.
    """
    labels_by_cell = _split_cells(cell_counts, lists, separator)
    combinations = {frozenset(map(label_key, labels)) for labels in labels_by_cell.values()}
    num_combinations_with = Counter(key for keys in combinations for key in keys)

    def are_reused(labels: tuple[str, ...]) -> bool:
        return all(num_combinations_with[label_key(label)] > 1 for label in labels)

    if not any(len(labels) == 1 and are_reused(labels) for labels in labels_by_cell.values()):
        return False
    split_cells = [
        cell for cell, labels in labels_by_cell.items() if len(labels) > 1 and cell not in lists
    ]
    convincing = [cell for cell in split_cells if are_reused(labels_by_cell[cell])]
    num_convincing_rows = sum(cell_counts[cell] for cell in convincing)
    are_frequent = num_convincing_rows >= _MIN_MULTI_LABEL_SHARE * cell_counts.total()
    return are_frequent and len(convincing) > len(split_cells) / 2


def _suggest_separator(cell_counts: Counter[Cell], lists: LabelsByCell, source: str) -> None:
    """Warn of the first cell that is read as one class, but may be meant as several."""
    for separator in _DETECTED_SEPARATORS + _SUGGESTED_SEPARATORS:
        flag = f"--label-separator {separator!r}"
        if separator == _DEFAULT_SEPARATOR:
            flag = "--multi-label"
        for cell, labels in _split_cells(cell_counts, lists, separator).items():
            are_classes = all(label in cell_counts for label in labels)
            if len(labels) > 1 and (separator in _DETECTED_SEPARATORS or are_classes):
                log.warning(
                    f"{source}: {cell!r} is read as one class. If it is several labels, "
                    f"pass {flag}."
                )
                return


def _one_label_each(
    labels_by_cell: LabelsByCell, lists: LabelsByCell, source: str
) -> dict[Cell, Cell | None]:
    """Return one class for each cell: a plain cell whole, or a list joined by commas."""
    unsplit = dict(labels_by_cell)
    for cell, labels in labels_by_cell.items():
        if labels and isinstance(cell, str) and cell not in lists:
            unsplit[cell] = (cell.strip(),)
    unified = _spell_classes(unsplit, source)
    return {cell: ",".join(labels) or None for cell, labels in unified.items()}


def _spell_classes(labels_by_cell: LabelsByCell, source: str) -> LabelsByCell:
    """Return labels that can be saved as UTF-8, and warn of those that will count as one class."""
    names_by_key: dict[str, set[str]] = defaultdict(set)
    for label in sorted({label for labels in labels_by_cell.values() for label in labels}):
        check_class_name(label, source)
        names_by_key[label_key(label)].add(label.strip())
    if merged := [sorted(names) for names in names_by_key.values() if len(names) > 1]:
        log.warning(
            f"{source}: labels that differ only in letter case, spacing or form are one class: "
            f"{merged!r:.200}. If they mean different things, rename one."
        )
    return {cell: tuple(map(without_surrogates, each)) for cell, each in labels_by_cell.items()}


def check_class_name(name: str, source: str) -> None:
    """Refuse a name so long that it must be a text."""
    if len(name) > MAX_CLASS_NAME:
        raise KimCNNError(
            f"{source}: a class's name may have {MAX_CLASS_NAME} characters; got {len(name):,} in "
            f"{name[:40]!r}. Shorten it, or check that these are the labels."
        )


def _parse_label_lists(cells: Collection[str], source: str) -> dict[str, tuple[str, ...]]:
    """Return the labels of each cell that is a list as Python, JSON, R or a database prints it.

    The cells are judged together: "[urgent]" is a list only if others show that brackets make
    lists in this file.
    """
    parsed = {cell: _parse_list(cell.strip(), source) for cell in cells}
    lists = {cell: labels for cell, labels in parsed.items() if labels is not None}
    if not any(re.search(_SIGN_OF_LIST, cell) for cell in lists):
        return {}
    if any(re.fullmatch(_INTERVAL, cell.strip()) and "'" not in cell for cell in lists):
        return {}

    is_from_r = any(cell.startswith("c(") for cell in lists)
    for cell in cells:
        if is_from_r and (match := re.fullmatch(_R_RANGE, cell)):
            lists[cell] = tuple(map(str, range(int(match["first"]), int(match["last"]) + 1)))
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
