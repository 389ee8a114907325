"""The results of `kimcnn reproduce` as Markdown tables, with verdicts on the paper's claims."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kimcnn_tf.paper.definitions import ABLATION_BASELINE, TITLES
from kimcnn_tf.paper.results import Accuracies, Estimate, Neighbors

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


def accuracy_table(table: Accuracies) -> str:
    """Return a table with a row for each model, and a column for each data set and their mean.

    Each entry is our mean ± its 95% interval, with the published accuracy in brackets. The last
    column has the model's number of runs on each data set.
    """
    rows = []
    for row in table.rows:
        cells = table.cells(row)
        estimates = [str(cell.estimate) for cell in cells]
        num_runs = ", ".join(str(len(cell.runs)) for cell in cells)
        rows.append([row, *estimates, str(table.mean(row)), num_runs])
    titles = [TITLES[dataset] for dataset in table.datasets]
    return _table(["", *titles, "Mean", "Runs"], rows)


def standing(table: Accuracies) -> str:
    """Say which published figures lie outside our intervals, and on which side."""
    behind = []
    ahead = []
    num_compared = 0
    num_lower = 0
    for cell in table.results:
        if cell.published is None:
            continue
        ours = cell.estimate
        num_compared += 1
        num_lower += ours.mean < cell.published
        gap = f"{cell.row} on {TITLES[cell.dataset]} ({ours.mean - cell.published:+.1f})"
        if ours.high < cell.published:
            behind.append(gap)
        elif ours.low > cell.published:
            ahead.append(gap)
    return (
        f"Our figure is the lower one in {num_lower} of the {num_compared} cells that have a "
        "published figure. The difference is larger than our interval in these:\n\n"
        f"- **Behind:** {', '.join(behind) or 'none'}.\n"
        f"- **Ahead:** {', '.join(ahead) or 'none'}."
    )


def claim_table(ablations: Accuracies) -> str:
    """Return a table of each ablation's effect, with the paper's claim and whether it holds."""

    def best_epoch(row: str) -> float:
        return statistics.mean(run.best_epoch for cell in ablations.cells(row) for run in cell.runs)

    rows = []
    for row in ablations.rows:
        if row == ABLATION_BASELINE:
            continue
        change = ablations.mean(row).minus(ablations.mean(ABLATION_BASELINE))
        extra_epochs = best_epoch(row) - best_epoch(ABLATION_BASELINE)
        cells = [row, f"{change.mean:+.1f} ± {change.margin:.1f}", f"{extra_epochs:+.1f}"]
        if row in CLAIMS:
            rows.append([*cells, CLAIMS[row].text, CLAIMS[row].verdict(change, extra_epochs)])
        else:
            rows.append([*cells, "No claim", ""])
    return _table(["", "Accuracy", "Best epoch", "The paper's claim", "Here"], rows)


def neighbor_table(words: Neighbors) -> str:
    """Return a table of each word's nearest words in the frozen and the trained channel."""
    rows = []
    for word, channels in words.items():
        row = [_code_span(word)]
        for neighbors in channels.values():
            row.append(", ".join(_code_span(neighbor) for neighbor, _ in neighbors))
        rows.append(row)
    return _table(["Word", "Frozen channel", "Trained channel"], rows)


def neighbor_changes(words: Neighbors) -> str:
    """Say how many neighbours training replaced, and whether it parted "good" from "bad"."""

    def nearest(word: str, channel: str) -> set[str]:
        return {neighbor for neighbor, _ in words[word][channel]}

    def are_neighbors(channel: str) -> bool:
        return "good" in nearest("bad", channel) or "bad" in nearest("good", channel)

    channels = [channel for channel in ("frozen", "trained") if are_neighbors(channel)]
    where = " and ".join(f"the {channel} channel" for channel in channels) or "neither channel"
    total = sum(len(nearest(word, "frozen")) for word in words)
    replaced = sum(len(nearest(word, "frozen") - nearest(word, "trained")) for word in words)
    return (
        f"Training replaced {replaced} of these {total} neighbours. "
        f"`good` and `bad` are neighbours in {where}."
    )


def _code_span(word: str) -> str:
    """Return the word as inline code, even if it holds a backtick."""
    if "`" in word:
        return f"`` {word} ``"
    return f"`{word}`"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
