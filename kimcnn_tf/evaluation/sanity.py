"""Recognising a useless model: one whose hits are luck, or whose loss blew up."""

import math
from collections import Counter

import numpy as np

from kimcnn_tf.analysis.metrics import Decisions, wilson_interval
from kimcnn_tf.analysis.record import Epoch
from kimcnn_tf.evaluation.evaluate import Evaluation
from kimcnn_tf.progress import logger

log = logger(__name__)

LEARNT_NOTHING = (
    "The model has learnt nothing that shows on the held-out texts: its predictions are no better "
    "than chance. Check the labels, or add more rows."
)
NUM_SHUFFLES = 400
# The model beats chance if at most this share of the shuffles do as well as it does.
SIGNIFICANCE = 0.025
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

    Returns None if the rows cannot tell: every prediction is right, and luck could do that too.
    """
    decisions = decisions.distinct()
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(decisions.top_class))[:MAX_ROWS]
    y_true = decisions.y_true[rows]
    top_class = decisions.top_class[rows]

    def count_hits(predicted: np.ndarray) -> int:
        if y_true.ndim == 1:
            return int((y_true == predicted).sum())
        return int(y_true[np.arange(len(rows)), predicted].sum())

    hits = count_hits(top_class)
    as_good = [count_hits(rng.permutation(top_class)) >= hits for _ in range(NUM_SHUFFLES)]
    if np.mean(as_good) <= SIGNIFICANCE:
        return True
    return None if hits == len(rows) else False


def find_divergence(
    history: list[Epoch], num_classes: int, evaluation: Evaluation | None
) -> str | None:
    """Return why a diverged model is of no use, or None if the model can be kept."""
    last_loss = history[-1].loss if history else 0.0
    if last_loss < DIVERGED_LOSS_RATIO * math.log(max(num_classes, 2)):
        return None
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
