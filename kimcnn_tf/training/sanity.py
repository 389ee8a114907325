"""Recognising a useless model: one whose hits are luck, or whose loss blew up."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from kimcnn_tf.progress import logger
from kimcnn_tf.scoring.decisions import Decisions
from kimcnn_tf.scoring.metrics import LabelPairs, wilson_interval
from kimcnn_tf.scoring.record import Epoch
from kimcnn_tf.training.evaluate import Evaluation

log = logger(__name__)

LEARNT_NOTHING = (
    "The model has learnt nothing that shows on the held-out texts: its predictions are no better "
    "than chance. Check the labels, or add more rows."
)
NUM_SHUFFLES = 400
# The model beats chance if at most this share of the shuffles do as well as it does.
SIGNIFICANCE = 0.025
# It has learnt nothing if more than this share do. In between, the rows cannot tell.
MIN_SHARE_AS_GOOD = 0.1
# More rows than this add time, and no more certainty than is needed here.
MAX_ROWS = 5000


# A training loss of this many times that of guessing means that the run diverged.
DIVERGED_LOSS_RATIO = 10
# A diverged model is kept only if it beats the commonest class by this many standard errors.
STANDARD_ERRORS = 3


def beats_chance(decisions: Decisions) -> bool | None:
    """Return whether the predictions are right more often than if they were dealt out at random.

    This is a permutation test. Unlike a comparison with the commonest class, it credits a model
    that finds some of a rare class, and it gives no credit for always predicting a common one.

    Returns None if the rows cannot tell, as when they are all of one class.
    """
    decisions = decisions.distinct()
    decisions = decisions.take(np.random.default_rng(0).permutation(len(decisions))[:MAX_ROWS])
    true = decisions.true
    share_as_good = _share_as_good(true, decisions.top)
    if share_as_good > SIGNIFICANCE:  # with one class, only the labels that are given say anything
        share_as_good = min(share_as_good, _share_as_good(true, decisions.given))
    if share_as_good <= SIGNIFICANCE:
        return True
    could_show = _share_as_good(true, true) <= SIGNIFICANCE
    return False if could_show and share_as_good > MIN_SHARE_AS_GOOD else None


def _share_as_good(true: LabelPairs, predicted: LabelPairs) -> float:
    """Return the share of random shuffles of the predictions that have as many hits as they do."""
    rng = np.random.default_rng(0)
    hits = predicted.is_in(true).sum()
    shuffles = (rng.permutation(true.num_rows)[predicted.rows] for _ in range(NUM_SHUFFLES))
    shuffled_hits = [replace(predicted, rows=rows).is_in(true).sum() for rows in shuffles]
    return float(np.mean(np.array(shuffled_hits) >= hits))


def has_blown_up(history: list[Epoch], num_classes: int) -> bool:
    """Return whether the last training loss is far above that of guessing."""
    return bool(history) and history[-1].loss >= DIVERGED_LOSS_RATIO * math.log(max(num_classes, 2))


def find_divergence(
    history: list[Epoch], num_classes: int, evaluation: Evaluation | None
) -> str | None:
    """Return why a diverged model is of no use, or None if the model can be kept."""
    if not has_blown_up(history, num_classes):
        return None
    last_loss = history[-1].loss
    if evaluation is None:  # no labelled row can speak for it
        return f"The training loss blew up to {last_loss:.3g}."
    is_correct = evaluation.decisions.exact_match
    majority_share = max(Counter(evaluation.examples.labels).values()) / len(is_correct)
    lowest_accuracy, _ = wilson_interval(int(is_correct.sum()), len(is_correct), z=STANDARD_ERRORS)
    if lowest_accuracy > majority_share:
        log.warning(f"The training loss blew up to {last_loss:.3g}. Lower the learning rate.")
        return None
    return (
        f"The training loss blew up to {last_loss:.3g}, and the share of right answers, "
        f"{is_correct.mean():.1%}, is not clearly above guessing the commonest class "
        f"({majority_share:.1%})."
    )
