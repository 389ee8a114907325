"""The flags that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from kimcnn_tf import config
from kimcnn_tf.errors import KimCNNError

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
    add("--mode", choices=config.MODES, help="which embeddings are frozen and which are trained")
    add("--recipe", choices=config.RECIPES)
    add("--vectors", metavar="SPEC", help=f"{VECTORS} (default: {config.DEFAULT_VECTORS})")
    add("--epochs", metavar="N", type=int, help="at most; by default it follows the data's size")
    add("--patience", metavar="N", type=int, help="epochs without progress before stopping")
    add("--seed", metavar="N", type=int)
    add("--widths", metavar="3,4,5", type=widths, help="of the filters, in tokens")
    add("--maps", metavar="N", type=int, help="filters of each width")
    add("--dropout", metavar="P", type=float)
    add("--max-norm", metavar="S", type=float, help="limit on each class's output weights")
    add("--learning-rate", metavar="R", type=float)
    add("--batch-size", metavar="N", type=int)
    add("--class-weight", choices=["balanced"], help="weigh classes by their rarity")
    add("--tokenizer", choices=config.TOKENIZERS, help="chars is the character mode")
    add("--max-tokens", metavar="N", type=int, help="longer texts are cut")
    add("--max-words", metavar="N", type=int, help="cap on the vocabulary")
    add("--min-count", metavar="N", type=int, help="rarer words are unknown")


def widths(value: str) -> tuple[int, ...]:
    return tuple(map(int, value.replace(",", " ").split()))


def choices(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in config.CHOICES if (value := getattr(args, name)) is not None}


def file_options(args: argparse.Namespace) -> Any:
    from kimcnn_tf.data.files.read import FileOptions

    return FileOptions(args.text_column, getattr(args, "label_column", None), args.encoding)


def texts(args: argparse.Namespace) -> Iterator[str]:
    from kimcnn_tf.data.files.read import read_texts

    if bool(args.texts) == (args.input is not None):
        raise KimCNNError("Give either texts or --input FILE (- for standard input).")
    return iter(args.texts) if args.texts else read_texts(args.input, file_options(args))
