"""Formatting the results of `kimcnn reproduce` as Markdown tables."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

Z_95 = 1.96  # a 95% interval reaches this many standard errors to each side


@dataclass(frozen=True)
class _Estimate:
    """Our accuracy beside the published one, in per cent."""

    mean: float
    margin: float  # half the width of the mean's 95% interval
    published: float | None

    def __str__(self) -> str:
        text = f"{self.mean:.1f} ± {self.margin:.1f}"
        if self.published:
            text += f" ({self.published:.1f})"
        return text


def accuracy_table(cells: Sequence[dict[str, Any]]) -> str:
    """Return a table with a row for each model, and a column for each data set and their mean.

    Each entry is our mean ± its 95% interval, with the published accuracy in brackets.

    Args:
        cells: The results as they are saved in JSON, one for each model and data set. The keys are
            `row` (the model), `dataset`, `published`, `folds` (whether the runs are folds of a
            cross-validation) and `runs`, each with its `accuracy` and its `count` of test texts.
    """
    rows = []
    for model in dict.fromkeys(cell["row"] for cell in cells):
        estimates = [_estimate(cell) for cell in cells if cell["row"] == model]
        estimates.append(_mean_over_datasets(estimates))
        rows.append([model] + [str(estimate) for estimate in estimates])
    num_runs = {cell["dataset"]: str(len(cell["runs"])) for cell in cells}
    rows.append(["runs", *num_runs.values(), ""])
    return _table(["", *num_runs.keys(), "mean"], rows)


def neighbor_table(words: dict[str, dict[str, list]]) -> str:
    """Return a table of each word's nearest words in the frozen and the trained channel.

    Args:
        words: For each word and then each channel, pairs of a neighbour and its similarity.
    """
    rows = []
    for word, channels in words.items():
        row = [_code_span(word)]
        for neighbors in channels.values():
            row.append(", ".join(_code_span(neighbor) for neighbor, _ in neighbors))
        rows.append(row)
    return _table(["word", "frozen channel", "trained channel"], rows)


def _estimate(cell: dict[str, Any]) -> _Estimate:
    """Average a cell's runs, with a margin for the sampling of test texts and for the runs."""
    accuracies = [run["accuracy"] for run in cell["runs"]]
    test_sizes = [run["count"] for run in cell["runs"]]
    mean = statistics.mean(accuracies)
    variance_per_text = mean * (100 - mean)
    variance_of_runs = 0.0
    if len(accuracies) > 1:
        variance_of_runs = statistics.variance(accuracies) / len(accuracies)

    if cell["folds"]:
        # Each fold has its own test texts, so the spread of the runs includes their sampling.
        variance = max(variance_per_text / sum(test_sizes), variance_of_runs)
    else:
        # Every seed is scored on the same test texts, so the two sources of error add up.
        variance = variance_per_text / test_sizes[0] + variance_of_runs
    return _Estimate(mean=mean, margin=Z_95 * math.sqrt(variance), published=cell["published"])


def _mean_over_datasets(estimates: Sequence[_Estimate]) -> _Estimate:
    """Average independent estimates. The published mean needs a figure for every data set."""
    known = [estimate.published for estimate in estimates if estimate.published]
    published = None
    if len(known) == len(estimates):
        published = statistics.mean(known)
    margins = [estimate.margin for estimate in estimates]
    return _Estimate(
        mean=statistics.mean(estimate.mean for estimate in estimates),
        margin=math.hypot(*margins) / len(estimates),
        published=published,
    )


def _code_span(word: str) -> str:
    """Return the word as inline code, even if it holds a backtick."""
    if "`" in word:
        return f"`` {word} ``"
    return f"`{word}`"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
