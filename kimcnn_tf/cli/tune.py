"""Search widths, maps, dropout and learning rate on dev data, and save the winner."""

from __future__ import annotations

import argparse
import shlex
from dataclasses import replace
from typing import Any

from kimcnn_tf.cli import flags, inputs
from kimcnn_tf.cli.startup import start_tensorflow
from kimcnn_tf.cli.train import train_and_save
from kimcnn_tf.config import DEFAULT_RECIPE, POSITIVE, require, resolve
from kimcnn_tf.serving.versions import prepare

_PASSED_ON = ("dataset", "data", "dev", "test", "text_column", "label_column", "recipe", "vectors")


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
    parser.set_defaults(resume=False, tensorboard=None, folds=None)


def run(args: argparse.Namespace) -> None:
    require("--minutes", args.minutes, POSITIVE)
    choices, recipe = flags.choices(args), args.recipe or DEFAULT_RECIPE
    resolve(recipe, **choices)  # refuses a bad setting before any data is read
    files = inputs.read_files(args)
    start_tensorflow()
    from kimcnn_tf.experiments.tune import tune

    splits = files or inputs.load_named(args.dataset)
    settings = resolve(recipe, splits.name, **choices)
    splits = splits.with_test(settings.seed)
    prepare(inputs.base_path(args, splits))
    best, trials = tune(splits, settings, args.vectors, args.minutes, fixed=set(choices))
    command = _train_command(args, choices | best)
    print(f"Best of {len(trials)} trials: {command}", flush=True)
    record = {"tuning": {"command": command, "trials": trials}}
    train_and_save(args, splits, replace(settings, **best), record)


def _train_command(args: argparse.Namespace, choices: dict[str, Any]) -> str:
    given = {name: getattr(args, name) for name in (*_PASSED_ON, "encoding")} | choices
    words = ["kimcnn", "train"]
    for name, value in given.items():
        if value is not None:
            value = ",".join(map(str, value)) if isinstance(value, tuple) else value
            words += [
                f"--{name.replace('_', '-')}",
                *(value if isinstance(value, list) else [value]),
            ]
    if args.multi_label is not None:
        words.append("--multi-label" if args.multi_label else "--no-multi-label")
    return shlex.join(map(str, words))
