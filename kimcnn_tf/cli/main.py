"""The `kimcnn` command: choose a subcommand, run it, and turn errors into exit statuses."""

import atexit
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

from kimcnn_tf.cli.output import open_missing_streams, surviving_broken_pipe

# Everything else is imported while `main` runs, so that an early Ctrl-C prints no traceback.

# The modules of this package that are commands, in the order of `--help`.
COMMANDS = (
    "train",
    "predict",
    "evaluate",
    "info",
    "explain",
    "neighbors",
    "compare",
    "audit",
    "suggest",
    "export",
    "tune",
    "reproduce",
)
COMMANDS_WITH_SETTINGS = ("train", "audit", "tune")  # These take flags such as --max-words.
# These go on when nobody reads their output. For the others, the output is the work.
COMMANDS_THAT_SAVE = ("train", "export", "tune", "reproduce")
# At Python's own rate, the garbage collector would visit TensorFlow's objects for two seconds.
OBJECTS_PER_COLLECTION = 200_000
BLAS_SPIN_LOG2_CYCLES = "16"
EXIT_USER_ERROR = 2  # As argparse has it.
EXIT_INTERRUPTED = 130  # As the shell has it: 128 + SIGINT.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. `argv` defaults to the process's arguments."""
    if argv is None:
        argv = sys.argv[1:]
    open_missing_streams()
    with _cleaning_up_on_sigterm(), surviving_broken_pipe("stderr"):
        try:
            return _run(argv)
        except KeyboardInterrupt as interrupt:
            print(f"\nInterrupted. {interrupt}".rstrip(), file=sys.stderr)
            return EXIT_INTERRUPTED


class _Terminated(BaseException):
    """Raised by SIGTERM, so that every `finally` block removes its temporary files."""


@contextlib.contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """Unwind the block on SIGTERM, and then let that signal end the process. A second one kills."""

    def terminate(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        raise _Terminated

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    except _Terminated:
        signal.raise_signal(signal.SIGTERM)
        sys.exit(128 + signal.SIGTERM)  # a container's first process ignores the signal
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _run(argv: Sequence[str]) -> int:
    """Set up the process and run the command. A user's mistake becomes a one-line message."""
    from kimcnn_tf.cli.output import ignore_broken_pipe
    from kimcnn_tf.errors import KimCNNError
    from kimcnn_tf.progress import plain_memory_errors, printable, show_progress

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", line_buffering=True)
    # oneDNN is no faster for this network, and its allocator never gives memory back.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    # After each product, NumPy's threads would spin for a tenth of a second, on busy cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", BLAS_SPIN_LOG2_CYCLES)
    os.environ["KERAS_BACKEND"] = "tensorflow"  # the user's choice is for their own programs
    # At exit, Python would spend a third of a second collecting the libraries' objects.
    atexit.register(gc.freeze)
    command = argv[0] if argv else None
    has_settings = command in COMMANDS_WITH_SETTINGS
    if has_settings:
        gc.set_threshold(OBJECTS_PER_COLLECTION)
    saves = command in COMMANDS_THAT_SAVE
    on_broken_pipe = surviving_broken_pipe("stdout") if saves else ignore_broken_pipe()
    status = 0
    try:
        with on_broken_pipe, show_progress(), plain_memory_errors(has_settings):
            status = _dispatch(argv)
    except (KimCNNError, OSError, MemoryError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return EXIT_USER_ERROR
    return status


def _dispatch(argv: Sequence[str]) -> int:
    """Parse the arguments, and call the `run` of the command that they name."""
    from kimcnn_tf import __version__
    from kimcnn_tf.cli.flags import LAYOUT_FLAGS, RARE_FLAGS, Parser

    parser = Parser(
        prog="kimcnn", description="Train and use Kim's multichannel CNN for text classification."
    )
    parser.add_argument("--version", action="version", version=f"kimcnn-tf {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"kimcnn_tf.cli.{name}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        subparser.set_defaults(run=module.run)
        module.add_flags(subparser)
        subparser.hide_flags(RARE_FLAGS if name in COMMANDS_WITH_SETTINGS else LAYOUT_FLAGS)
    if not argv or argv[0] not in COMMANDS:
        parser.parse_args(
            argv or ["--help"]
        )  # Prints the help, the version or an error, and exits.
    command, *arguments = argv
    # Intermixed parsing lets texts come before or after the flags.
    args = subparsers.choices[command].parse_intermixed_args(arguments)
    return args.run(args) or 0
