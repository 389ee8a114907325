"""Show the phrases that decided a prediction."""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags, output
from kimcnn_tf.cli.models import open_predictor
from kimcnn_tf.progress import logger

if TYPE_CHECKING:
    from kimcnn_tf.analysis.explain import Explanation

log = logger(__name__)

PHRASES_FOR, PHRASES_AGAINST = 5, 2


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    flags.add_texts(parser)
    parser.add_argument("--json", action="store_true", help="print every phrase, as JSON Lines")


def run(args: argparse.Namespace) -> None:
    batches = ([row.text for row in rows] for rows in flags.text_rows(args))
    predictor = open_predictor(args.model)
    from kimcnn_tf.analysis.explain import INEXACT, explain

    if predictor.model.settings.hidden_layer:
        log.warning(INEXACT)
    for result in (result for texts in batches for result in explain(predictor, texts)):
        if args.json:
            output.print_json(asdict(result))
        else:
            _print(result)


def _print(result: Explanation) -> None:
    text = " ".join(map(_coloured, result.tokens, result.token_weights))
    print(f"{output.printable(result.label)}  {result.score:.3f}  {text}")
    corrected = [f"{token} → {word}" for token, word in result.corrected.items()]
    for title, words in ("corrected", corrected), ("unknown", result.unknown):
        if words:
            print(f"  {title}: {output.printable(', '.join(words))}")
    phrases = [phrase for phrase in result.phrases if phrase.phrase]
    shown = [p for p in phrases if p.contribution > 0][:PHRASES_FOR]
    shown += [p for p in phrases if p.contribution < 0][-PHRASES_AGAINST:]
    for phrase in shown:
        print(f"  {phrase.contribution:+.3f}  {output.printable(phrase.phrase)}")
    rest = result.logit - sum(phrase.contribution for phrase in shown)
    print(f"  {rest:+.3f}  (the other phrases and the bias)\n  {result.logit:+.3f}  logit\n")


def _coloured(token: str, weight: float) -> str:
    """Green for the label and red against it; bold where strong."""
    token = output.printable(token)
    if abs(weight) < 0.25 or not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return token
    return f"\033[{'1;' if abs(weight) > 0.6 else ''}{32 if weight > 0 else 31}m{token}\033[0m"
