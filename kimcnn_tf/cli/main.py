"""The `kimcnn` command."""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence

# Everything else is imported inside `main`, where Ctrl-C gives no traceback.
COMMANDS = "train predict evaluate explain neighbors compare audit suggest export tune reproduce"


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt as interrupt:
        print(f"\nInterrupted. {interrupt}".rstrip(), file=sys.stderr)
        return 130


def _run(argv: Sequence[str]) -> int:
    from kimcnn_tf.cli.output import until_closed
    from kimcnn_tf.errors import KimCNNError
    from kimcnn_tf.progress import printable, show_progress
    from kimcnn_tf.startup import plain_memory_errors

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    # oneDNN is no faster for this network, and its allocator never gives memory back.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    status = 0
    try:
        with until_closed(), show_progress(), plain_memory_errors():
            status = _dispatch(argv)
    except (KimCNNError, OSError, MemoryError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2
    return status


def _dispatch(argv: Sequence[str]) -> int:
    from kimcnn_tf import __version__
    from kimcnn_tf.cli.flags import Parser

    modules = {name: importlib.import_module(f"kimcnn_tf.cli.{name}") for name in COMMANDS.split()}
    parser = Parser(prog="kimcnn", description="Kim's multichannel CNN for classifying texts.")
    parser.add_argument("--version", action="version", version=f"kimcnn-tf {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in modules.items():
        module.add_flags(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    if not argv or argv[0] not in modules:
        parser.parse_args(argv or ["--help"])  # exits
    # Intermixed, so that texts may come before or after the flags.
    return modules[argv[0]].run(commands.choices[argv[0]].parse_intermixed_args(argv[1:])) or 0
