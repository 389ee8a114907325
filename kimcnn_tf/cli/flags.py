"""The flags that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from kimcnn_tf import config
from kimcnn_tf.data.arrivals import bursts
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.text.texts import CHUNK_TEXTS, chunks

DATASETS = "mr, sst1, sst2, subj, trec, cr, mpqa, or tfds:NAME"
VECTORS = "a word2vec, GloVe or .vec file, gensim:NAME, hf:REPO, or corpus"


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares it.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a base path (its newest version) or a version")


def add_file_options(parser: argparse.ArgumentParser, labelled: bool) -> None:
    add = parser.add_argument_group("reading files").add_argument
    add("--text-column", metavar="COLUMN", help="a name, or a number from 1 (default: found)")
    if labelled:
        add("--label-column", metavar="COLUMN", help="likewise")
    add("--encoding", default=config.DEFAULT_ENCODING, help="of text files (default: %(default)s)")


def add_data(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_mutually_exclusive_group(required=required).add_argument
    add("--dataset", metavar="NAME", help=DATASETS)
    add(
        "--data",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="labelled texts: CSV, TSV, JSON Lines, Parquet, xlsx, fastText lines, - for standard "
        "input, or a folder or a file for each class",
    )
    add_file_options(parser, labelled=True)


def add_texts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", metavar="TEXT", nargs="*")
    parser.add_argument(
        "--input", metavar="FILE", type=Path, help="a table, or a text on each line; - for stdin"
    )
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


def file_options(args: argparse.Namespace) -> Any:
    from kimcnn_tf.data.files.read import FileOptions

    return FileOptions(args.text_column, getattr(args, "label_column", None), args.encoding)


def texts(args: argparse.Namespace) -> Iterator[list[str]]:
    """The texts in batches. A pipe's come as they arrive, since its writer may be waiting."""
    if bool(args.texts) == (args.input is not None):
        raise KimCNNError("Give either texts or --input FILE (- for standard input).")
    if args.texts:
        return iter([args.texts])
    from kimcnn_tf.data.files.read import read_texts

    rows = read_texts(args.input, file_options(args))
    return chunks(rows) if args.input.is_file() else bursts(rows, CHUNK_TEXTS)
