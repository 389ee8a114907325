"""Showing the package's progress messages on standard error."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    logger, handler = logging.getLogger("kimcnn_tf"), logging.StreamHandler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = (
        False  # TensorFlow may give the root logger a handler, and lines would double
    )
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
