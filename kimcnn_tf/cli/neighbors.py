"""List the nearest words in the frozen and the trained channel."""

from __future__ import annotations

import argparse

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_version
from kimcnn_tf.config import NEIGHBORS


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("words", metavar="WORD", nargs="+")
    add("--top-k", metavar="K", type=int, default=NEIGHBORS, help="(default: %(default)s)")
    add("--json", action="store_true", help="print JSON Lines")


def run(args: argparse.Namespace) -> None:
    model = open_version(args.model).model
    from kimcnn_tf.analysis.neighbors import neighbors

    for word, channels in [(word, neighbors(model, word, args.top_k)) for word in args.words]:
        if args.json:
            output.print_json({"word": word, **channels})
            continue
        ranks = zip(*channels.values(), strict=True)
        rows = [["", *(f"{cosine:.2f} {other}" for other, cosine in rank)] for rank in ranks]
        output.print_table([[word, *channels], *rows], numbers=False)
        print()
