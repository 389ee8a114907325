"""Write a saved model again as a new version, optionally in int8."""

from __future__ import annotations

import argparse
from pathlib import Path

from kimcnn_tf.cli import flags
from kimcnn_tf.cli.startup import open_model
from kimcnn_tf.serving.versions import find_version


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("--quantize", action="store_true", help="store the weights in a quarter of the space")
    add("--out", metavar="DIR", type=Path, help="the base path (default: the model's own)")


def run(args: argparse.Namespace) -> None:
    version = find_version(args.model)
    trained = open_model(version)
    from kimcnn_tf.serving.folder import save

    # "." and ".." have no parent by name.
    base = args.out or (version if version.name.isdigit() else version.resolve()).parent
    folder = save(trained, base, args.quantize)
    print(f"Saved {folder} ({_megabytes(folder):.1f} MB, from {_megabytes(version):.1f} MB)")


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
