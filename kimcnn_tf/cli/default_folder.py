"""Keeping unrelated data sets out of each other's default folder.

Without --out, a model is saved in a folder that is named after its data, and many files are named
train.csv. A server that watches the folder would answer with whichever was trained last.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from kimcnn_tf.data.examples import Examples, is_trained_on
from kimcnn_tf.data.labels import Label, label_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.store.folder import load
from kimcnn_tf.store.model import Model
from kimcnn_tf.store.versions import prepare_base_path
from kimcnn_tf.writing import atomic_write

INPUTS_FILE = ".inputs"  # holds a digest of the paths that the folder's last run read
MIN_SHARED_CLASSES = 0.5  # of the longer list of classes
# Of the smaller set of texts. Unrelated data sets share only a few, such as "thanks".
MIN_SHARED_TEXTS = 0.1


def require_related(
    base: Path, paths: Sequence[Path], classes: Iterable[Label], rows: Examples
) -> None:
    """Refuse data that is unrelated to that of the newest version in `base`.

    Args:
        base: The default folder, which need not exist.
        paths: The files that the data came from. A named data set has none.
        classes: The data's classes, in any spelling.
    """
    try:
        model = load(base).model
    except KimCNNError:  # there is no version yet, or it is damaged
        return
    if not _shares_classes(model, classes):
        difference = "other classes"
    elif _has_same_paths(base, paths) or _may_share_texts(model, rows):
        return
    elif model.trained_on is None:
        difference = "other files and no fingerprints of its texts"
    else:
        difference = "other files and other texts"
    raise KimCNNError(
        f"The default folder {base} holds a model of other data, with {difference}. Choose a "
        f"folder for this one with --out DIR, or make it the next version there with --out {base}."
    )


def remember_paths(base: Path, paths: Sequence[Path]) -> None:
    """Record which files a run reads, so that the next run may find all new texts in them."""
    # The command reports a folder that cannot be written, if this process is the one that saves.
    with contextlib.suppress(KimCNNError):
        prepare_base_path(base)
        with atomic_write(base / INPUTS_FILE) as file:
            file.write(_digest(paths))


def _shares_classes(model: Model, classes: Iterable[Label]) -> bool:
    old = set(map(label_key, model.classes))
    new = set(map(label_key, classes))
    return len(old & new) >= MIN_SHARED_CLASSES * max(len(old), len(new))


def _has_same_paths(base: Path, paths: Sequence[Path]) -> bool:
    if Path("-") in paths:  # standard input can be any data
        return False
    try:
        return (base / INPUTS_FILE).read_bytes() == _digest(paths)
    except OSError:
        return False


def _may_share_texts(model: Model, rows: Examples) -> bool:
    """Return whether the model trained on a real share of the texts, or had none to list."""
    if model.trained_on is None:
        # Format 1 recorded neither texts nor paths. A recent model has lost its fingerprints.
        return not model.settings.whole_texts
    if not len(model.trained_on):
        return True
    distinct = rows.distinct()
    num_shared = int(is_trained_on(model.trained_on, distinct.texts).sum())
    num_in_smaller = min(len(distinct), len(model.trained_on))
    return num_shared > 0 and num_shared >= MIN_SHARED_TEXTS * num_in_smaller


def _digest(paths: Sequence[Path]) -> bytes:
    """Return a digest of the resolved paths, in any order. The paths could name a person."""
    names = sorted(os.fsencode(path.resolve()) for path in paths)
    return hashlib.sha256(b"\0".join(names)).hexdigest().encode()
