"""Write a saved model again as a new version, in today's format and optionally in int8."""

from __future__ import annotations

import argparse
from pathlib import Path

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_version
from kimcnn_tf.startup import start_tensorflow
from kimcnn_tf.store.versions import find_version


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add(
        "--quantize",
        action="store_true",
        help="store the weights in int8, for a much smaller folder",
    )
    add("--threshold", metavar="P", type=float, help="store this threshold for answers; 0 for none")
    add("--out", metavar="DIR", type=Path, help="the base path (default: the model's own)")


def run(args: argparse.Namespace) -> None:
    version = find_version(args.model)
    opened = open_version(version).with_threshold(args.threshold)
    start_tensorflow("Exporting")
    from kimcnn_tf.serving.save import save

    # "." and ".." have no parent by name.
    base = args.out or (version if version.name.isdigit() else version.resolve()).parent
    folder = save(opened, base, args.quantize)
    sizes = f"{_megabytes(folder):.1f} MB, from {_megabytes(version):.1f} MB"
    print(f"Saved {output.printable(folder)} ({sizes})")


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
