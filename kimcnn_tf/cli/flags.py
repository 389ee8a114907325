"""The flags that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from kimcnn_tf import config
from kimcnn_tf.data.streaming import bursts
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import printable
from kimcnn_tf.text.texts import CHUNK_TEXTS, chunks

if TYPE_CHECKING:
    from kimcnn_tf.data.files.layout import FileOptions
    from kimcnn_tf.data.files.read import TextRow

FILE_FLAGS = (
    "format delimiter quoting header text_column label_column label_separator encoding".split()
)
TEXTS = "a table, or a text on each line; - for stdin"
DATASETS = "mr, sst1, sst2, subj, trec, cr, mpqa, or tfds:NAME"
VECTORS = "a word2vec, GloVe or .vec file, gensim:NAME, hf:REPO, or corpus"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares it.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}. See `{self.prog} --help`.\n")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a base path (its newest version) or a version")


def add_formats(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print JSON Lines")
    add("--csv", action="store_true", help="print CSV")


def add_file_options(parser: argparse.ArgumentParser, labelled: bool) -> None:
    add = parser.add_argument_group(
        "reading files", "What you leave out is worked out."
    ).add_argument
    add("--format", choices=config.FORMATS)
    add("--delimiter", metavar="CHAR", help="between cells; tab and none are names")
    add("--quoting", choices=config.QUOTINGS, help="how a cell holds a quote or the delimiter")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a row names the columns")
    column: dict[str, Any] = {"metavar": "COLUMN", "action": "append"}
    add("--text-column", **column, help="a name, or a number from 1; several are joined")
    if labelled:
        add("--label-column", **column, help="likewise; several hold 0 or 1, each for its class")
        add("--label-separator", metavar="TEXT", help="between the labels of one cell, or none")
    add("--encoding", default=config.DEFAULT_ENCODING, help="of text files (default: %(default)s)")


def add_data(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_mutually_exclusive_group(required=required).add_argument
    add("--dataset", metavar="NAME", help=DATASETS)
    add(
        "--data",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="labelled texts: CSV, TSV, JSON, Parquet, xlsx, fastText lines, "
        "a labelling tool's export, - for standard input, or a folder or a file for each class",
    )
    add_file_options(parser, labelled=True)


def add_texts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", metavar="TEXT", nargs="*")
    parser.add_argument("--input", metavar="FILE", type=Path, help=TEXTS)
    add_file_options(parser, labelled=False)


def add_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("settings", "The recipe gives each a default.").add_argument
    add("--recipe", choices=config.RECIPES)
    add("--vectors", metavar="SPEC", help=f"{VECTORS} (default: {config.DEFAULT_VECTORS})")
    for name, (rule, help) in config.CHOICES.items():
        flag = f"--{name.replace('_', '-')}"
        add(flag, type=rule.parse, choices=rule.options, metavar=rule.metavar, help=help)


def choices(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in config.CHOICES if (value := getattr(args, name)) is not None}


def file_options(args: argparse.Namespace) -> FileOptions:
    from kimcnn_tf.data.files.layout import FileOptions

    return FileOptions(
        **{name: value for name in FILE_FLAGS if (value := getattr(args, name, None)) is not None}
    )


def text_rows(args: argparse.Namespace, keep_columns: bool = False) -> Iterator[list[TextRow]]:
    """The texts in batches. A pipe's come as they arrive, since its writer may be waiting."""
    if bool(args.texts) == (args.input is not None):
        raise KimCNNError("Give either texts or --input FILE (- for standard input).")
    from kimcnn_tf.data.files.read import TextRow, read_rows

    if args.texts:
        return iter([[TextRow(line, text, {}) for line, text in enumerate(args.texts, 1)]])
    rows = read_rows(args.input, file_options(args), keep_columns)
    return (
        chunks(rows, lambda row: len(row.text))
        if args.input.is_file()
        else bursts(rows, CHUNK_TEXTS)
    )


def other_texts(paths: Sequence[Path], args: argparse.Namespace) -> Iterator[str]:
    """The texts of files that go with --data, and may or may not be laid out as it is."""
    from kimcnn_tf.data.files.read import read_beside

    return (text for path in paths for text in read_beside(path, file_options(args)))
