"""Search widths, maps, dropout and learning rate on dev data, and save the winner."""

import argparse
import shlex
from dataclasses import replace
from typing import Any

from kimcnn_tf.cli import flags, inputs
from kimcnn_tf.cli.train import train_and_save
from kimcnn_tf.errors import POSITIVE, require
from kimcnn_tf.progress import printable
from kimcnn_tf.store.versions import prepare_base_path

# The flags that `train` needs too, to train the winner again.
_DATA_FLAGS = ("dataset", "data", "dev", "test", *flags.FILE_FLAGS, "multi_label")
_SHARED_FLAGS = (*_DATA_FLAGS, "recipe", "vectors")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--minutes",
        metavar="N",
        type=float,
        default=10,
        help="no trial starts after this long (default: %(default)s)",
    )
    inputs.add_flags(parser)
    flags.add_settings(parser)


def run(args: argparse.Namespace) -> None:
    """Search for settings, print the command that repeats the best, then train and save it."""
    require("--minutes", args.minutes, POSITIVE)
    inputs.check_settings(args)
    splits = inputs.read_files(args) or inputs.load_named(args.dataset)
    base = inputs.base_path(args, splits)
    prepare_base_path(base)
    task = inputs.read_task(args, splits, hold_out_test=True)
    from kimcnn_tf.scoring.record import Tuning
    from kimcnn_tf.training.run import checked
    from kimcnn_tf.training.tune import tune

    checked(task)  # now, and not after the search
    choices = flags.choices(args)
    search = tune(task, minutes=args.minutes, fixed=choices)
    command = _train_command(args, choices | search.best_values)
    print(f"Best of {len(search.trials)} trials: {printable(command)}", flush=True)
    winner = replace(task, settings=replace(task.settings, **search.best_values))
    train_and_save(winner, base, tuning=Tuning(command=command, trials=search.trials))


def _train_command(args: argparse.Namespace, choices: dict[str, Any]) -> str:
    """Return the `kimcnn train` command for this data with these settings."""
    values = {name: getattr(args, name) for name in _SHARED_FLAGS} | choices
    words = ["kimcnn", "train"]
    for name, value in values.items():
        words += _flag_words(name.replace("_", "-"), value)
    return shlex.join(words)


def _flag_words(flag: str, value: Any) -> list[str]:
    """Return the words that give a flag this value on a command line."""
    if value is None:
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if flag.endswith("-column"):
        return [f"--{flag}={column}" for column in value]
    if isinstance(value, tuple):
        return [f"--{flag}", ",".join(map(str, value))]
    if isinstance(value, list):
        return [f"--{flag}", *map(str, value)]
    return [f"--{flag}", str(value)]
