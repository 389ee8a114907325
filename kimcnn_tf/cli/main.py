"""The `kimcnn` command."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

from kimcnn_tf import __version__
from kimcnn_tf.cli import evaluate, explain, export, neighbors, predict, reproduce, train, tune
from kimcnn_tf.cli.flags import Parser
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import show_progress

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (train, predict, evaluate, explain, neighbors, export, tune, reproduce)
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    try:
        with show_progress():
            _dispatch(argv)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has what it wanted
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (KimCNNError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(f"\nInterrupted. {interrupt}".rstrip(), file=sys.stderr)
        return 130
    return 0


def _dispatch(argv: Sequence[str]) -> None:
    parser = Parser(prog="kimcnn", description="Kim's multichannel CNN for classifying texts.")
    parser.add_argument("--version", action="version", version=f"kimcnn-tf {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        module.add_flags(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    if not argv or argv[0] not in COMMANDS:
        parser.parse_args(argv or ["--help"])  # exits
    # Intermixed, so that texts may come before or after the flags.
    COMMANDS[argv[0]].run(commands.choices[argv[0]].parse_intermixed_args(argv[1:]))
