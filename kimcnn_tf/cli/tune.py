"""Search widths, maps, dropout and learning rate on dev data, and save the winner."""

from __future__ import annotations

import argparse
import shlex
from dataclasses import replace
from typing import Any

from kimcnn_tf.cli import flags, inputs, output
from kimcnn_tf.cli.train import print_delivery
from kimcnn_tf.config import DEFAULT_RECIPE, resolve
from kimcnn_tf.rules import POSITIVE, require
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.store.versions import prepare

_PASSED_ON = (
    "dataset",
    "data",
    "dev",
    "test",
    *flags.FILE_FLAGS,
    "multi_label",
    "recipe",
    "vectors",
)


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
    require("--minutes", args.minutes, POSITIVE)
    choices, recipe = flags.choices(args), args.recipe or DEFAULT_RECIPE
    resolve(recipe, **choices)  # refuses a bad setting before any data is read
    files = inputs.read_files(args)
    start_tensorflow()
    from kimcnn_tf.analysis.record import Tuning
    from kimcnn_tf.experiments.tune import tune
    from kimcnn_tf.training.assess import Checks
    from kimcnn_tf.training.deliver import deliver
    from kimcnn_tf.training.train import Origin

    splits = files or inputs.load_named(args.dataset)
    settings = resolve(recipe, None if files else splits.name, **choices)
    splits = splits.with_test(settings.seed)
    base, origin = inputs.base_path(args, splits), Origin(args.vectors)
    prepare(base)
    best, trials = tune(splits, settings, origin, args.minutes, fixed=set(choices))
    command = _train_command(args, choices | best)
    print(f"Best of {len(trials)} trials: {output.printable(command)}", flush=True)
    winner = replace(settings, **best)
    print_delivery(deliver(splits, winner, origin, Checks(tuning=Tuning(command, trials)), base))


def _train_command(args: argparse.Namespace, choices: dict[str, Any]) -> str:
    given = {name: getattr(args, name) for name in _PASSED_ON} | choices
    words = ["kimcnn", "train"]
    for name, value in given.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif name.endswith("_column"):
            words += [f"--{flag}={column}" for column in value or ()]
        elif value is not None:
            value = ",".join(map(str, value)) if isinstance(value, tuple) else value
            words += [f"--{flag}", *(value if isinstance(value, list) else [value])]
    return shlex.join(map(str, words))
