"""What a value must be: the check, its wording in an error, and how a flag spells it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from kimcnn_tf.errors import KimCNNError


@dataclass(frozen=True)
class Rule:
    description: str
    holds: Callable[[Any], bool]
    parse: Callable[[str], Any] = str
    metavar: str | None = None
    options: tuple[Any, ...] | None = None

    def or_else(self, word: str) -> Rule:
        """This rule, or a word such as "auto" in place of a number."""

        def number(text: str) -> Any:  # argparse quotes the name
            return word if text == word else self.parse(text)

        def holds(value: Any) -> bool:
            return value == word if isinstance(value, str) else self.holds(value)

        return Rule(self.description, holds, number, self.metavar)


def require(name: str, value: Any, rule: Rule) -> None:
    if not rule.holds(value):
        raise KimCNNError(f"{name} must be {rule.description}; got {value!r}.")


def whole(low: int, high: float = math.inf) -> Rule:
    span = f"of {low} or more" if high == math.inf else f"from {low} to {high:,}"
    return Rule(f"a whole number {span}", lambda v: _is(v, Integral) and low <= v <= high, int, "N")


def one_of(options: Collection[Any]) -> Rule:
    listed = tuple(options)
    return Rule(f"one of {', '.join(map(str, listed))}", lambda v: v in listed, options=listed)


def _is(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def widths(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.replace(",", " ").split()))


POSITIVE = Rule("a number above 0", lambda v: _is(v) and 0 < v < math.inf, float, "X")
PROBABILITY = Rule("a number from 0 to 1", lambda v: _is(v) and 0 <= v <= 1, float, "P")
PRECISION = Rule("a number above 0 and up to 1", lambda v: _is(v) and 0 < v <= 1, float, "P")
SHARE = Rule("a number from 0 up to, but not, 1", lambda v: _is(v) and 0 <= v < 1, float, "P")
BOOLEAN = Rule("True or False", lambda v: isinstance(v, bool))
STRING = Rule("a string", lambda v: isinstance(v, str))
WIDTHS = Rule(
    "a list of different whole numbers from 1 to 100",
    lambda v: (
        isinstance(v, tuple) and all(map(whole(1, 100).holds, v)) and 0 < len(v) == len(set(v))
    ),
    widths,
    "3,4,5",
)
