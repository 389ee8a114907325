"""Showing the package's progress messages on standard error."""

import contextlib
import logging
import re
from collections.abc import Iterator
from typing import Any

# Control characters, line separators and the marks that change the direction of text.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    """Return the value as text, with a space for each character that could control a terminal."""
    return _CONTROL_CHARACTERS.sub(" ", str(value))


class _PrintableLogger(logging.LoggerAdapter):
    """A logger that passes each line of a message through `printable`."""

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        if not self.isEnabledFor(level):
            return
        message = str(msg)
        if args:
            message = message % args
        lines = [printable(line) for line in message.split("\n")]
        self.logger.log(level, "\n".join(lines), **options)


def logger(name: str) -> logging.LoggerAdapter:
    """Return a logger whose messages are safe to print, even if they quote a user's text."""
    return _PrintableLogger(logging.getLogger(name))


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """Print the package's progress messages on standard error during the block."""
    package_logger = logging.getLogger("kimcnn_tf")
    previous_level = package_logger.level
    previous_propagate = package_logger.propagate
    handler = logging.StreamHandler()
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    # TensorFlow may give the root logger a handler, which would print each line again.
    package_logger.propagate = False
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagate


@contextlib.contextmanager
def quiet(name: str = "kimcnn_tf.training") -> Iterator[None]:
    """Hide a logger's messages, except errors, during the block.

    Args:
        name: The logger's name. The default hides each fit's messages, for commands that run many.
    """
    hidden_logger = logging.getLogger(name)
    previous_level = hidden_logger.level
    hidden_logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        hidden_logger.setLevel(previous_level)


def progress_bar(title: str, total: float | None, unit: str, name: str = "kimcnn_tf") -> Any:
    """Return a tqdm progress bar, which is drawn only on a terminal.

    Args:
        title: The text before the bar.
        total: The number of units, or None if it is not known.
        unit: What is counted, such as "step".
        name: A logger's name. The bar is hidden unless that logger shows progress messages.
    """
    from tqdm import tqdm  # imported here, because predicting does not need it

    shows_progress = logging.getLogger(name).isEnabledFor(logging.INFO)
    disable = None if shows_progress else True  # to tqdm, None means "unless on a terminal"
    return tqdm(desc=title, total=total, unit=unit, leave=False, disable=disable)
