"""The flags that several commands share, and the functions that read their values."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from kimcnn_tf import config
from kimcnn_tf.errors import BOOLEAN, KimCNNError
from kimcnn_tf.files.opening import batches_as_they_arrive
from kimcnn_tf.progress import logger, printable
from kimcnn_tf.text.texts import CHUNK_TEXTS, TextRow, chunks
from kimcnn_tf.writing import require_new

if TYPE_CHECKING:
    from kimcnn_tf.files.layout import FileOptions

log = logger(__name__)

# Few runs need these two sets of flags, so only --help-all lists them.
LAYOUT_FLAGS = ("format", "delimiter", "quoting", "header", "sheet", "label_separator", "encoding")
RARE_FLAGS = (
    *LAYOUT_FLAGS,
    *"dev teacher other labeller teacher_budget labeller_budget recipe widths".split(),
    *"maps dropout max_norm tokenizer max_tokens max_words min_count spelling linear".split(),
    *"learning_rate batch_size patience class_weight out_of_scope resume map_labels".split(),
    *"distribute tensorboard".split(),
)
# The flags that become fields of `FileOptions`.
FILE_FLAGS = (*LAYOUT_FLAGS, "text_column", "label_column")
INPUT_HELP = (
    "a table of texts, a file with one text on each line, or a folder of shards or of documents; "
    "- reads standard input"
)
VECTORS_HELP = (
    "the pretrained word vectors: a word2vec, GloVe or .vec file, gensim:NAME or hf:REPO; "
    "or corpus, to learn them from your texts"
)


class _Store(argparse.Action):
    """Stores a flag's last value, as argparse does, but never drops a file.

    A repeated flag that takes several files adds them. One that takes a single file is refused.
    """

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        earlier = getattr(namespace, self.dest, None)
        if self.metavar == "FILE" and earlier is not self.default:
            if self.nargs != "+":
                parser.error(f"{option_string} takes one file; got {earlier} and {values}")
            values = earlier + values
        setattr(namespace, self.dest, values)


class _HelpAll(argparse.Action):
    """Prints the help with every flag, and exits."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(argparse.ArgumentParser.format_help(parser), end="")
        parser.exit()


class Parser(argparse.ArgumentParser):
    """A parser that takes no abbreviated flags, and reports a mistake in one line."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares it.
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _Store)
        self._hidden: list[argparse.Action] = []

    def hide_flags(self, names: Collection[str]) -> None:
        """Leave those of these flags that the parser has to --help-all."""
        self._hidden = [action for action in self._actions if action.dest in names]
        if self._hidden:
            self.add_argument(
                "--help-all",
                action=_HelpAll,
                nargs=0,
                default=argparse.SUPPRESS,
                help="also show the flags for a file's layout, and the rarer ones",
            )

    def format_usage(self) -> str:
        with self._hiding():
            return super().format_usage()

    def format_help(self) -> str:
        with self._hiding():
            return super().format_help()

    @contextlib.contextmanager
    def _hiding(self) -> Iterator[None]:
        helps = [action.help for action in self._hidden]
        for action in self._hidden:
            action.help = argparse.SUPPRESS
        yield
        for action, text in zip(self._hidden, helps, strict=True):
            action.help = text

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}. See `{self.prog} --help`.\n")


def add_model(parser: argparse.ArgumentParser, may_follow_input: bool = False) -> None:
    """Add the argument that names a saved model. If `may_follow_input`, call `find_model`."""
    parser.add_argument(
        "model",
        type=Path,
        nargs="?" if may_follow_input else None,
        help="a saved model: one version, such as saved_models/mr/1, or the folder above it "
        "for the newest version",
    )


def find_model(args: argparse.Namespace) -> None:
    """Take the model from the end of --input, if it was named there, as in `--input FILE MODEL`."""
    if args.model is None:
        if len(args.input or ()) < 2:
            raise KimCNNError("Name a saved model, such as saved_models/mr, after the command.")
        args.model = args.input.pop()


def add_formats(parser: argparse.ArgumentParser) -> None:
    """Add --json and --csv, which replace the table that is printed by default."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--json", action="store_true", help="print one JSON object on each line")
    group.add_argument("--csv", action="store_true", help="print CSV, with a header row")


def add_file_options(parser: argparse.ArgumentParser, labelled: bool) -> None:
    """Add the flags that describe a file's layout, with those for its labels if `labelled`."""
    group = parser.add_argument_group("reading files, if their layout is not detected")
    group.add_argument("--format", choices=config.FORMATS, help="the file's format")
    group.add_argument(
        "--delimiter", metavar="CHAR", help="the character between cells, or the word tab or none"
    )
    group.add_argument(
        "--quoting",
        choices=config.QUOTINGS,
        help="how a cell that contains a quote or the delimiter is written",
    )
    group.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the file has a row of column names",
    )
    group.add_argument(
        "--sheet", metavar="NAME", help="the sheet of a workbook, by name or by number from 1"
    )
    group.add_argument(
        "--text-column",
        metavar="COLUMN",
        action="append",
        help="the column of texts, by name or by number from 1; repeat the flag to join columns",
    )
    if labelled:
        group.add_argument(
            "--label-column",
            metavar="COLUMN",
            action="append",
            help="the column of labels, by name or by number from 1; repeat the flag if each "
            "class has its own column of 0 and 1",
        )
        group.add_argument(
            "--label-separator",
            metavar="TEXT",
            help="what separates several labels in one cell, or the word none",
        )
    group.add_argument(
        "--encoding",
        default=config.DEFAULT_ENCODING,
        help="the encoding of text files (default: %(default)s)",
    )


def add_data(parser: argparse.ArgumentParser, required: bool) -> None:
    """Add --dataset and --data, the two sources of labelled texts."""
    group = parser.add_mutually_exclusive_group(required=required)
    group.add_argument(
        "--dataset",
        metavar="NAME",
        help="a public data set: mr, sst1, sst2, subj, trec, cr, mpqa or tfds:NAME",
    )
    group.add_argument(
        "--data",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="your labelled texts: tables, or a folder or file for each class; - is standard input",
    )
    add_file_options(parser, labelled=True)


def add_texts(parser: argparse.ArgumentParser) -> None:
    """Add the two sources of texts to classify: arguments, and --input."""
    parser.add_argument(
        "texts", metavar="TEXT", nargs="*", help="a text to classify; or use --input"
    )
    parser.add_argument("--input", metavar="FILE", type=Path, nargs="+", help=INPUT_HELP)
    add_file_options(parser, labelled=False)


def add_settings(parser: argparse.ArgumentParser) -> None:
    """Add --recipe, --vectors, and a flag for each setting in `config.CHOICES`."""
    group = parser.add_argument_group("settings, which otherwise come from the recipe")
    group.add_argument(
        "--recipe",
        choices=config.RECIPES,
        help=f"a named set of settings (default: {config.DEFAULT_RECIPE})",
    )
    group.add_argument(
        "--vectors",
        metavar="SPEC",
        help=f"{VECTORS_HELP} (default: by the language of the texts)",
    )
    for name, declaration in config.CHOICES.items():
        flag = "--" + name.replace("_", "-")
        if declaration.rule is BOOLEAN:
            group.add_argument(flag, action="store_true", default=None, help=declaration.help)
            continue
        group.add_argument(
            flag,
            type=declaration.rule.parse,
            choices=declaration.rule.options,
            metavar=declaration.rule.metavar,
            help=declaration.help,
        )


def choices(args: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that were given as flags, by name."""
    return _given_flags(args, config.CHOICES)


def file_options(
    args: argparse.Namespace, text_columns: Sequence[str] = (), label_columns: Sequence[str] = ()
) -> FileOptions:
    """Return what the flags say about the input files, with a model's own columns."""
    from kimcnn_tf.files.layout import FileOptions

    return FileOptions(
        **_given_flags(args, FILE_FLAGS),
        usual_text_columns=text_columns,
        usual_label_columns=label_columns,
    )


def require_texts(args: argparse.Namespace) -> None:
    """Refuse anything but one source of texts, before a model is loaded."""
    if bool(args.texts) == (args.input is not None):
        raise KimCNNError("Give either texts or --input FILE. Use --input - for standard input.")


def text_batches(
    args: argparse.Namespace, text_columns: Sequence[str], keep_columns: bool = False
) -> Iterator[list[TextRow]]:
    """Return the texts of the arguments or of --input, in batches.

    Args:
        args: The values of the flags of `add_texts`.
        text_columns: The model's own, which are read if a table has them.
        keep_columns: Whether each row also carries the table's other columns.
    """
    from kimcnn_tf.files.read import read_rows

    if args.texts:
        _warn_of_file_names(args.texts)
        batch = [
            TextRow(line=line, text=text, others={}) for line, text in enumerate(args.texts, 1)
        ]
        return iter([batch])
    rows = read_rows(args.input, file_options(args, text_columns), keep_columns)
    if all(path.is_file() or path.is_dir() for path in args.input):
        return chunks(rows, lambda row: len(row.text))
    # Do not wait for a full batch from a pipe: its writer may be waiting for our reply.
    return batches_as_they_arrive(rows, CHUNK_TEXTS)


def unlabelled_texts(
    paths: Sequence[Path], args: argparse.Namespace, text_columns: Sequence[str] = ()
) -> Iterator[str]:
    """Yield the texts of unlabelled files, whose layout may or may not be that of --data."""
    from kimcnn_tf.files.read import read_unlabelled

    for path in paths:
        yield from read_unlabelled(path, file_options(args, text_columns))


def _warn_of_file_names(texts: Sequence[str]) -> None:
    """Warn of the first text that names a file, since its writer probably left out --input."""
    from kimcnn_tf.files.opening import FORMAT_BY_SUFFIX

    table_suffixes = tuple(f".{suffix}" for suffix in FORMAT_BY_SUFFIX)
    for text in texts:
        is_named_as_table = " " not in text and text.lower().endswith(table_suffixes)
        exists = os.path.exists(text)  # noqa: PTH110, as `Path.exists` raises for a long text
        if text == "-" or is_named_as_table or exists:
            log.warning(
                f"Classifying the name {text!r} itself. To classify the texts in a file or "
                "folder, put --input before its name."
            )
            return


def _given_flags(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return the values of those of the named flags that have one."""
    values = {name: getattr(args, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def add_positive(parser: argparse._ActionsContainer) -> None:
    """Add --positive, which makes the flags of a threshold refer to one class."""
    parser.add_argument(
        "--positive",
        metavar="CLASS",
        help="the class that matters: a text gets it when its probability reaches a threshold",
    )


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    """Add --overwrite, which `check_outputs` reads."""
    parser.add_argument("--overwrite", action="store_true", help="replace a file that exists")


def check_table_out(args: argparse.Namespace) -> None:
    """Refuse an --out to which the rows of --data cannot be written back."""
    if args.out and not args.data:
        raise KimCNNError("--out writes the rows of your own files. Add --data FILE.")
    if args.out and args.out.suffix.lower() not in (".csv", ".jsonl"):
        raise KimCNNError(
            f"--out must be a file whose name ends in .csv or .jsonl; got {args.out}."
        )


def check_outputs(
    args: argparse.Namespace, *outputs: Path | None, inputs: Sequence[Path] = ()
) -> None:
    """Refuse to write into the input, or over a file without --overwrite."""
    paths = [path for path in outputs if path]
    if args.overwrite and not paths:
        raise KimCNNError("--overwrite applies only to a file, and none is written. Leave it out.")
    for path in paths:
        if any(path.resolve().is_relative_to(each.resolve()) for each in inputs):
            raise KimCNNError(f"The output must lie outside the input; got {path}. Choose another.")
        if not args.overwrite:
            require_new(path, "Choose another name, or pass --overwrite.")
