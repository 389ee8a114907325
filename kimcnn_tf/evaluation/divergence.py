"""Recognising a run whose loss blew up without becoming NaN."""

from __future__ import annotations

import math
from collections import Counter

from kimcnn_tf.analysis.metrics import wilson_interval
from kimcnn_tf.analysis.record import Epoch
from kimcnn_tf.evaluation.evaluate import Evaluation
from kimcnn_tf.progress import logger

log = logger(__name__)

# A training loss of this many times that of guessing means that the run diverged.
DIVERGED_LOSS_RATIO = 10
# A diverged model is kept only if it beats the commonest class by this many standard errors.
STANDARD_ERRORS = 3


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
