"""The data that `train` and `tune` were told to use."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags
from kimcnn_tf.config import DEFAULT_DATASET
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.progress import logger

if TYPE_CHECKING:
    from kimcnn_tf.data.examples import Examples, Splits

log = logger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_data(parser, required=False)
    add = parser.add_argument
    add("--dev", metavar="FILE", type=Path, nargs="+", help="rows that decide when to stop")
    add("--test", metavar="FILE", type=Path, nargs="+", help="rows for the final score")
    add("--out", metavar="DIR", type=Path, help="the base path (default: saved_models/NAME)")
    add_multi_label(parser)


def add_multi_label(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--multi-label",
        action=argparse.BooleanOptionalAction,
        help="whether a cell such as a,b holds several labels; by default the labels decide",
    )


def read_files(args: argparse.Namespace, continued: bool = False) -> Splits | None:
    """Needs no TensorFlow, so a mistake in a file is reported at once."""
    if not args.data:
        for flag in ("dev", "test", "text_column", "label_column", "multi_label"):
            # The text column may be that of the unlabelled texts.
            if getattr(args, flag) and not (
                flag == "text_column" and getattr(args, "unlabelled", None)
            ):
                raise KimCNNError(f"--{flag.replace('_', '-')} goes with --data. Add --data FILE.")
        return None
    from kimcnn_tf.data.examples import Splits
    from kimcnn_tf.data.files.read import read_examples
    from kimcnn_tf.data.labels import find_classes, is_multi_label

    options = flags.file_options(args)
    train = read_examples(args.data, options, args.multi_label)
    if not continued:  # a continued model brings classes of its own
        find_classes(train.labels)

    def held_out(paths: list[Path] | None) -> Examples | None:
        return read_examples(paths, options, is_multi_label(train.labels)) if paths else None

    return Splits(_name(args.data), train, held_out(args.dev), held_out(args.test))


def load_named(name: str | None) -> Splits:
    """Only the default, None, is ever replaced when it cannot be had."""
    from kimcnn_tf.data.catalogue import load_dataset, load_sample

    try:
        return load_dataset(DEFAULT_DATASET if name is None else name)
    except UnavailableError as error:
        if name is not None:
            raise
        log.warning(
            "MR cannot be had: %s\nTraining on the 200 MR sentences that come with gensim "
            "instead. Expect a much lower score than on all 10,662.",
            error,
        )
        return load_sample()


def base_path(args: argparse.Namespace, splits: Splits) -> Path:
    return args.out or Path("saved_models") / (
        re.sub(r"[^\w-]+", "-", splits.name).strip("-") or "model"
    )


def _name(paths: list[Path]) -> str:
    if str(paths[0]) == "-":
        return "stdin"
    stems = {Path(path.resolve().name.removesuffix(".gz")).stem for path in paths}
    return stems.pop() if len(stems) == 1 else paths[0].resolve().parent.name
