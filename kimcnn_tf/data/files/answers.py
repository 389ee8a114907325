"""What a file's label cells mean: one label each, or several."""

from __future__ import annotations

import ast
import contextlib
import logging
import re
from collections import Counter

from kimcnn_tf.data.labels import RowLabels, are_indicator_rows, label_key
from kimcnn_tf.errors import KimCNNError

log = logging.getLogger(__name__)

MIN_SHARE = 0.005  # fewer cells like "a,b" than this are slips, not a multi-label task
_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_QUOTED_LIST = rf"[\[({{]\s*(?:(?:np\.str_\()?(?:{_QUOTED})\)?[,\s]*)+[\])}}]"


def read_answers(
    cells: Counter[RowLabels], multi_label: bool | None, source: str
) -> dict[RowLabels, RowLabels | None]:
    """Each distinct cell's label or tuple of labels, or None if a label is missing."""
    parts = {cell: cell if isinstance(cell, tuple) else _split(str(cell)) for cell in cells}
    if are_indicator_rows(list(parts.values())):
        raise KimCNNError(
            f"{source}: a list of labels must name the classes; got flags such as "
            f"{next(iter(cells))!r}. Replace each row of 0 and 1 with its classes' names."
        )
    names = {label for labels in parts.values() for label in labels}
    if twins := sorted(name for name in names if f"{name}.0" in names):
        log.warning(f"{source}: {twins[0]} and {twins[0]}.0 are two classes, since cells are text.")
    if multi_label is None:
        multi_label = _looks_multi_label(cells, parts, source)
    if multi_label:
        return dict(parts)
    return {
        cell: (",".join(map(str, labels)) if _is_list(cell) else str(cell).strip()) or None
        for cell, labels in parts.items()
    }


def _looks_multi_label(
    cells: Counter[RowLabels], parts: dict[RowLabels, tuple], source: str
) -> bool:
    several = [cell for cell, labels in parts.items() if len(labels) > 1]
    if not several:
        return False
    # "billing, refund" is two labels only if those are also used apart from each other.
    uses = Counter(
        key for keys in {frozenset(map(label_key, p)) for p in parts.values()} for key in keys
    )
    some_alone = any(
        len(labels) == 1 and uses[label_key(labels[0])] > 1 for labels in parts.values()
    )
    evident = [c for c in several if some_alone and all(uses[label_key(p)] > 1 for p in parts[c])]
    common = sum(cells[cell] for cell in evident) >= MIN_SHARE * cells.total()
    if any(map(_is_list, several)) or (common and 2 * len(evident) > len(several)):
        log.warning(
            f"{source}: rows such as {(evident or several)[0]!r} have several labels, so the task "
            "is multi-label. --no-multi-label makes each combination a class."
        )
        return True
    log.warning(f"{source}: {several[0]!r} is read as one class. --multi-label would split it.")
    return False


def _is_list(cell: RowLabels) -> bool:
    """In the format itself, or as Python and NumPy print one."""
    pattern = rf"{_QUOTED_LIST}|\[([\d\s,.]*|.*,.*)\]"
    return isinstance(cell, tuple) or bool(re.fullmatch(pattern, str(cell).strip(), re.DOTALL))


def _split(cell: str) -> tuple[str, ...]:
    if re.fullmatch(_QUOTED_LIST, cell.strip()):
        with contextlib.suppress(SyntaxError, ValueError):  # a backslash that starts no escape
            labels = (ast.literal_eval(item).strip() for item in re.findall(_QUOTED, cell))
            return tuple(filter(None, labels))
    if _is_list(cell):
        cell = re.sub(r"(?<=\d)\s+(?=\d)", ",", cell.strip()[1:-1])
    return tuple(filter(None, (part.strip().strip("'\"") for part in re.split("[,;|]", cell))))
