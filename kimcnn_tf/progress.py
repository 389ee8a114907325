"""Showing the package's progress messages on standard error."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterator
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    """Without the characters that would move the cursor or command the terminal."""
    return _CONTROL.sub(" ", str(value))


class _Logger(logging.LoggerAdapter):
    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        if self.isEnabledFor(level):
            lines = (str(msg) % args if args else str(msg)).split("\n")
            self.logger.log(level, "\n".join(map(printable, lines)), **options)


def logger(name: str) -> logging.LoggerAdapter:
    """Messages quote labels and file names, so they are made printable for any handler."""
    return _Logger(logging.getLogger(name))


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    logger, handler = logging.getLogger("kimcnn_tf"), logging.StreamHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # TensorFlow may give the root logger a handler, and lines would double.
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextlib.contextmanager
def quiet(name: str = "kimcnn_tf.training") -> Iterator[None]:
    """Hides a logger's messages: by default those of each fit, for commands that run many."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def progress_bar(title: str, total: float | None, unit: str, name: str = "kimcnn_tf") -> Any:
    """Drawn only on a terminal, and only while the logger `name` shows progress."""
    from tqdm import tqdm  # here, since predicting needs none

    hidden = None if logging.getLogger(name).isEnabledFor(logging.INFO) else True
    return tqdm(desc=title, total=total, unit=unit, leave=False, disable=hidden)
