"""Read a column of dates as users' files spell them, or say why that cannot be done."""

import contextlib
import math
import re
import warnings
from collections.abc import Collection, Sequence
from datetime import UTC, datetime

import numpy as np

from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.progress import require_package

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d\d|\d{4})\b")  # in either order
_DATE = re.compile(
    r"\d{4}[./-]\d\d?[./-]\d|\d{4}[年년]|\d\d?[./-] ?\d\d?[./-] ?(\d\d|\d{4})\b(?!\.)"
    r"|(\w{3},? )?(\d\d?[ -][A-Za-z]{3,9}[ -]|[A-Za-z]{3,9}\.? \d\d?,? ([\d:+ ]+ )?)(\d{4}|\d\d$)"
)
_CJK_UNITS = str.maketrans({"年": "-", "년": "-", "月": "-", "월": "-", "日": " ", "일": " "})
_MAX_DATE_LENGTH = 50
_NO_YEAR = datetime(4, 1, 1)  # fills in what a date lacks; a leap year that no file has


def are_dates(cells: Collection[str]) -> bool:
    """Return whether all the filled cells are spelled like dates, and some are filled."""
    filled = list(filter(None, cells))
    return bool(filled) and all(
        len(cell) < _MAX_DATE_LENGTH and _DATE.match(cell) for cell in filled
    )


def parse_times(cells: Sequence[str], name: str) -> np.ndarray:
    """Return each date in seconds since 1970, or NaN for an empty cell. `name` is for messages.

    A column of plain numbers, such as Unix times or a counter, is returned as it is. A time
    without a zone counts as UTC.
    """
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    if all(map(_NUMBER.fullmatch, distinct)):
        seconds = {cell: float(cell) for cell in distinct}
    else:
        seconds = {cell: time.timestamp() for cell, time in _parse_all(distinct, name).items()}
    return np.array([seconds.get(cell, math.nan) for cell in cells])


def months(cells: Sequence[str]) -> list[str] | None:
    """Return each date's month in its own zone, such as "2026-03". An empty cell stays empty.

    It returns None if the cells are no dates with one reading, as versions such as 2.4.10 are not.
    """
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    if not are_dates(distinct):
        return None
    try:
        times = _parse_all(distinct, "the column")
    except UnavailableError:
        raise
    except KimCNNError:
        return None
    by_cell = {cell: f"{time.year:04}-{time.month:02}" for cell, time in times.items()}
    return [by_cell.get(cell, "") for cell in cells]


def _parse_all(cells: Sequence[str], name: str) -> dict[str, datetime]:
    is_day_first = _is_day_first(cells, name)
    return {cell: _parse(cell, is_day_first, name) for cell in cells}


def _is_day_first(cells: Sequence[str], name: str) -> bool:
    """Return which comes first in dates such as 03/04/2026. The whole column decides."""
    matches = list(filter(None, map(_DAY_AND_MONTH.match, cells)))
    day_first = [match[0] for match in matches if int(match[1]) > 12]
    month_first = [match[0] for match in matches if int(match[3]) > 12]
    doubtful = [match[0] for match in matches if match[2] != "." and int(match[1]) != int(match[3])]
    firsts, lasts = ({match[part] for match in matches if len(match[4]) == 2} for part in (1, 4))
    if len(lasts) > len(firsts):  # there are seldom more years than days or months
        problem = f"does not show whether {matches[0][0]!r} starts or ends with its year"
    elif day_first and month_first:
        problem = f"has both {day_first[0]!r} and {month_first[0]!r}"
    elif doubtful and not (day_first or month_first):
        problem = f"does not show whether {doubtful[0]!r} starts with its day or its month"
    else:
        return not month_first  # those who write dots put the day first
    raise KimCNNError(f"Dates need one reading; {name} {problem}. Write them as 2026-12-31.")


def _parse(cell: str, is_day_first: bool, name: str) -> datetime:
    time = _NO_YEAR
    try:
        time = datetime.fromisoformat(cell)  # a hundred times as fast as dateutil
    except ValueError:
        require_package("dateutil", f"The date {cell!r:.40}", "python-dateutil")
        from dateutil import parser

        dayfirst = is_day_first and bool(_DAY_AND_MONTH.match(cell))
        with contextlib.suppress(ValueError, ArithmeticError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a zone's name, which moves a time by under a day
            spelled = re.sub(r"(?<=\d[.-]) (?=\d)", "", cell.translate(_CJK_UNITS))
            time = parser.parse(spelled[:_MAX_DATE_LENGTH], default=_NO_YEAR, dayfirst=dayfirst)
    if time.year == _NO_YEAR.year:
        raise KimCNNError(
            f"{name} must hold dates with a year, and any month's name in English; got "
            f"{cell!r:.60}. Write them as 2026-12-31."
        )
    return time.replace(tzinfo=time.tzinfo or UTC)
