"""List a word's nearest neighbours in the frozen and the trained embedding channels."""

import argparse

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.inputs import open_version
from kimcnn_tf.config import NEIGHBORS


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("words", metavar="WORD", nargs="+", help="any word that the model can read")
    parser.add_argument(
        "--top-k",
        metavar="K",
        type=int,
        default=NEIGHBORS,
        help="how many neighbours to list (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print a JSON object for each word")


def run(args: argparse.Namespace) -> None:
    """Print the neighbours of each word."""
    model = open_version(args.model).model
    from kimcnn_tf.insight.explain import neighbors

    # Look up every word first, so that an unknown one is refused before anything is printed.
    results = [neighbors(model, word, args.top_k) for word in args.words]
    for word, by_channel in zip(args.words, results, strict=True):
        if args.json:
            output.print_json({"word": word, **by_channel})
        else:
            _print_neighbors(word, by_channel)


def _print_neighbors(word: str, by_channel: dict[str, list[tuple[str, float]]]) -> None:
    """Print a table with a column for each channel, and the nearest words on top."""
    rows = [[word, *by_channel]]
    for same_rank in zip(*by_channel.values(), strict=True):
        cells = [f"{cosine:.2f} {neighbor}" for neighbor, cosine in same_rank]
        rows.append(["", *cells])
    output.print_table(rows, align_right=False)
    print()
