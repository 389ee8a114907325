"""What the paper says about each ablation, and whether our results bear it out."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from kimcnn_tf.experiments.results import Estimate, TableResults
from kimcnn_tf.experiments.tables import ABLATION_BASELINE

HOLDS = "Holds"
FAILS = "Does not hold"
UNSETTLED = "Too close to tell"


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A finding of the paper, as the change in accuracy that it predicts for an ablation.

    Attributes:
        text: The finding, in a sentence.
        lowest: The lowest change that agrees with it, in points.
        highest: The highest such change.
        needs_more_epochs: Whether it also predicts that the ablation learns more slowly.
    """

    text: str
    lowest: float
    highest: float
    needs_more_epochs: bool = False

    def verdict(self, change: Estimate, extra_epochs: float) -> str:
        """Say whether a change agrees. One that could be no change does not confirm an effect."""
        if change.high < self.lowest or change.low > self.highest:
            return FAILS
        if self.needs_more_epochs and extra_epochs <= 0:
            return FAILS
        predicts_effect = self.lowest != 0 or self.highest != 0
        if predicts_effect and change.low <= 0 <= change.high:
            return UNSETTLED
        return HOLDS


# By the names of the ablations' rows.
CLAIMS = {
    "no dropout": Claim(text="Dropout adds 2 to 4%.", lowest=-4, highest=-2),
    "variance-matched unknown words": Claim(text="They help slightly.", lowest=0, highest=1),
    "Adagrad": Claim(
        text="Adadelta matches it, in fewer epochs.", lowest=0, highest=0, needs_more_epochs=True
    ),
    "corpus vectors": Claim(text="The choice of vectors matters.", lowest=-math.inf, highest=0),
}


@dataclass(frozen=True, kw_only=True)
class Finding:
    """An ablation beside the unchanged model, over all the data sets.

    Attributes:
        row: The ablation's name.
        change: Its accuracy less the unchanged model's.
        extra_epochs: How much later its best epoch came, on average.
        claim: What the paper says about it, if anything.
    """

    row: str
    change: Estimate
    extra_epochs: float
    claim: Claim | None


def findings(ablations: TableResults) -> list[Finding]:
    """Compare each ablation with the unchanged model."""

    def best_epoch(row: str) -> float:
        return statistics.mean(run.best_epoch for cell in ablations.cells(row) for run in cell.runs)

    return [
        Finding(
            row=row,
            change=ablations.mean(row).minus(ablations.mean(ABLATION_BASELINE)),
            extra_epochs=best_epoch(row) - best_epoch(ABLATION_BASELINE),
            claim=CLAIMS.get(row),
        )
        for row in ablations.rows
        if row != ABLATION_BASELINE
    ]
