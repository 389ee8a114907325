"""Telling a model that learnt something from one whose hits are luck."""

from __future__ import annotations

import numpy as np

from kimcnn_tf.analysis.metrics import Decisions

LEARNT_NOTHING = (
    "The model has learnt nothing that shows on the held-out texts: its predictions are no better "
    "than chance. Check the labels, or add more rows."
)
NUM_SHUFFLES = 400
# The model beats chance if at most this share of the shuffles do as well as it does.
SIGNIFICANCE = 0.025
# More rows than this add time, and no more certainty than is needed here.
MAX_ROWS = 5000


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
