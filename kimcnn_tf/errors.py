"""The errors that a user can cause, and the rules for the values of settings and arguments.

The command line prints these errors without a traceback.

A rule holds the check, its wording in an error, and how to read the value from a command line. So
Python and the command line accept the same values, and give the same errors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

_MAX_WIDTH = 100  # of a filter, in tokens; far above any useful width, so more is a mistake


class KimCNNError(ValueError):
    """Raised for bad input: an argument, a file or a model folder that cannot be used.

    It is a `ValueError`. The command line prints its message, and exits with status 2.

    Args:
        *args: The message. It states the rule that was broken and the value that was received,
            and what to do next where that is not obvious.

    Example:
        >>> from kimcnn_tf import KimCNNError, build_model
        >>> try:
        ...     build_model([[0.0], [0.5]], num_classes=1)
        ... except KimCNNError as error:
        ...     print(error)
        num_classes must be a whole number of 2 or more; got 1.
    """


class UnavailableError(KimCNNError):
    """Raised when a data set, word vectors or a package is missing and cannot be downloaded."""


class DivergedError(KimCNNError):
    """Raised when a loss has blown up, so that nothing can be concluded from the model."""


class UnsupportedTargetError(KimCNNError):
    """Raised when labelled rows support no threshold for the precision that was asked for."""


@dataclass(frozen=True)
class Rule:
    """What a value must be.

    Attributes:
        description: The words that follow "must be" in an error.
        holds: Returns whether a value is allowed.
        parse: Turns a flag's text into a value. If that fails, argparse's error quotes the
            function's name, as in "invalid widths value".
        metavar: What stands for the value in `--help`.
        options: All the allowed values, if they can be listed.
    """

    description: str
    holds: Callable[[Any], bool]
    parse: Callable[[str], Any] = str
    metavar: str | None = None
    options: tuple[Any, ...] | None = None

    def or_else(self, word: str) -> Rule:
        """Return a rule that also allows one word, such as "auto", in place of a number."""

        def number(text: str) -> Any:  # named for argparse's error, "invalid number value"
            if text == word:
                return word
            return self.parse(text)

        def holds(value: Any) -> bool:
            if isinstance(value, str):
                return value == word
            return self.holds(value)

        return Rule(
            description=f"{self.description}, or {word!r}",
            holds=holds,
            parse=number,
            metavar=self.metavar,
        )


def require(name: str, value: Any, rule: Rule) -> None:
    """Raise a KimCNNError that names the argument, unless its value follows the rule."""
    if not rule.holds(value):
        raise KimCNNError(f"{name} must be {rule.description}; got {value!r}.")


def integer(low: int, high: float = math.inf) -> Rule:
    """Return the rule for an integer from `low` to `high`, both included."""
    limits = f"of {low} or more" if high == math.inf else f"from {low} to {high:,}"
    return Rule(
        description=f"a whole number {limits}",
        holds=lambda value: _is_integer(value) and low <= value <= high,
        parse=int,
        metavar="N",
    )


def one_of(options: Collection[Any]) -> Rule:
    """Return the rule for a value that is one of the options."""
    allowed = tuple(options)
    return Rule(
        description="one of " + ", ".join(str(option) for option in allowed),
        holds=lambda value: value in allowed,
        options=allowed,
    )


def widths(text: str) -> tuple[int, ...]:
    """Parse filter widths that are separated by commas or spaces, such as "3,4,5"."""
    return tuple(int(width) for width in text.replace(",", " ").split())


def _is_number(value: Any) -> bool:
    """Return whether the value is a real number. Python counts True as one, and this does not."""
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_integer(value: Any) -> bool:
    return _is_number(value) and isinstance(value, Integral)


def _are_valid_widths(value: Any) -> bool:
    """Return whether the value is a tuple of one or more widths, with no repeats."""
    if not isinstance(value, tuple) or not value:
        return False
    width_rule = integer(1, _MAX_WIDTH)
    return all(width_rule.holds(width) for width in value) and len(set(value)) == len(value)


def _number(description: str, is_within: Callable[[float], bool], metavar: str) -> Rule:
    """Return the rule for a real number within some limits."""
    return Rule(
        description=f"a number {description}",
        holds=lambda value: _is_number(value) and is_within(value),
        parse=float,
        metavar=metavar,
    )


POSITIVE = _number("above 0", lambda value: 0 < value < math.inf, "X")
PROBABILITY = _number("from 0 to 1", lambda value: 0 <= value <= 1, "P")
PRECISION = _number("above 0 and up to 1", lambda value: 0 < value <= 1, "P")
POINTS = _number("of percentage points from 0 to 100", lambda value: 0 <= value <= 100, "POINTS")
SHARE = _number("that is at least 0 and below 1", lambda value: 0 <= value < 1, "P")
BOOLEAN = Rule(description="True or False", holds=lambda value: isinstance(value, bool))
STRING = Rule(description="a string", holds=lambda value: isinstance(value, str))
WIDTHS = Rule(
    description=f"a list of different whole numbers from 1 to {_MAX_WIDTH}",
    holds=_are_valid_widths,
    parse=widths,
    metavar="3,4,5",
)
