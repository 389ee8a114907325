"""Show the phrases that decided each prediction."""

from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.inputs import open_predictor
from kimcnn_tf.progress import logger

if TYPE_CHECKING:
    from kimcnn_tf.insight.explain import Explanation

log = logger(__name__)

# A few phrases carry most of a logit. --json has them all.
MAX_PHRASES_FOR = 5
MAX_PHRASES_AGAINST = 2
# A token's weight is at most 1. Colouring the weak ones would hide the strong ones.
MIN_COLOURED_WEIGHT = 0.25
MIN_BOLD_WEIGHT = 0.6
# The terminal's (ANSI) codes for styles.
BOLD = "1"
RED = "31"
GREEN = "32"


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser, may_follow_input=True)
    flags.add_texts(parser)
    parser.add_argument(
        "--json", action="store_true", help="print a JSON object for each text, with every phrase"
    )


def run(args: argparse.Namespace) -> None:
    """Print an explanation for each text."""
    flags.find_model(args)
    flags.require_texts(args)
    predictor = open_predictor(args.model, only_for=args.texts)
    batches = flags.text_batches(args, predictor.model.text_columns)
    from kimcnn_tf.insight.explain import HIDDEN_LAYER_CAVEAT, as_json, explain_labels

    if predictor.model.settings.hidden_layer:
        log.warning(HIDDEN_LAYER_CAVEAT)
    for rows in batches:
        explained = explain_labels(predictor, [row.text for row in rows])
        for row, explanations in zip(rows, explained, strict=True):
            if args.json:
                output.print_json_row(row.others, as_json(explanations))
                continue
            for path in row.others.values():  # only a document has one
                print(output.printable(path))
            for explanation in explanations:
                _print_explanation(explanation)


def _print_explanation(explanation: Explanation) -> None:
    """Print the prediction, and then a sum of the strongest phrases that comes to its logit."""
    text = " ".join(map(_coloured, explanation.tokens, explanation.token_weights))
    print(f"{output.printable(explanation.label)}  {explanation.score:.3f}  {text}")
    corrections = [f"{token} → {word}" for token, word in explanation.corrected.items()]
    _print_words("corrected", corrections)
    splits = [f"{token} → {'+'.join(pieces)}" for token, pieces in explanation.pieces.items()]
    _print_words("split", splits)
    _print_words("unknown", explanation.unknown)

    phrases = [phrase for phrase in explanation.phrases if phrase.phrase]
    phrases_for = [phrase for phrase in phrases if phrase.contribution > 0]
    phrases_against = [phrase for phrase in phrases if phrase.contribution < 0]
    shown = phrases_for[:MAX_PHRASES_FOR] + phrases_against[-MAX_PHRASES_AGAINST:]
    for phrase in shown:
        print(f"  {phrase.contribution:+.3f}  {output.printable(phrase.phrase)}")
    remainder = explanation.logit - sum(phrase.contribution for phrase in shown)
    print(f"  {remainder:+.3f}  (the other phrases and the bias)")
    print(f"  {explanation.logit:+.3f}  logit\n")


def _print_words(title: str, words: list[str]) -> None:
    if words:
        print(f"  {title}: {output.printable(', '.join(words))}")


def _coloured(token: str, weight: float) -> str:
    """Return a token in green if it counts for the label, and in red if it counts against it."""
    token = output.printable(token)
    use_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    if not use_colour or abs(weight) < MIN_COLOURED_WEIGHT:
        return token
    style = GREEN if weight > 0 else RED
    if abs(weight) > MIN_BOLD_WEIGHT:
        style = f"{BOLD};{style}"
    return f"\033[{style}m{token}\033[0m"
