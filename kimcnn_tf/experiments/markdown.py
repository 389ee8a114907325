"""Reproduced results as Markdown."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any


def accuracy_table(cells: Sequence[dict[str, Any]]) -> str:
    """Each cell is our mean ± its 95% interval, then (the published figure)."""
    sets = list(dict.fromkeys(cell["dataset"] for cell in cells))
    rows = []
    for name in dict.fromkeys(cell["row"] for cell in cells):
        own = [cell for cell in cells if cell["row"] == name]
        means = [statistics.mean(run["accuracy"] for run in cell["runs"]) for cell in own]
        margins, theirs = list(map(_margin, own)), [cell["published"] for cell in own]
        overall = statistics.mean(theirs) if all(theirs) else None
        last = _figure(statistics.mean(means), math.hypot(*margins) / len(own), overall)
        rows.append([name, *map(_figure, means, margins, theirs), last])
    runs = {cell["dataset"]: str(len(cell["runs"])) for cell in cells}
    return _table(["", *sets, "mean"], [*rows, ["runs", *runs.values(), ""]])


def _margin(cell: dict[str, Any]) -> float:
    """From the sampling of the test rows. Folds have rows of their own, but seeds share theirs."""
    scores, rows = ([run[key] for run in cell["runs"]] for key in ("accuracy", "count"))
    mean, between = statistics.mean(scores), statistics.variance(scores) if len(scores) > 1 else 0
    if cell["folds"]:
        return 1.96 * math.sqrt(max(mean * (100 - mean) / sum(rows), between / len(scores)))
    return 1.96 * math.sqrt(mean * (100 - mean) / rows[0] + between / len(scores))


def neighbor_table(words: dict[str, dict[str, list]]) -> str:
    def nearest(pairs: list) -> str:
        return ", ".join(f"`` {word} ``" if "`" in word else f"`{word}`" for word, _ in pairs)

    rows = [[f"`{word}`", *map(nearest, channels.values())] for word, channels in words.items()]
    return _table(["word", "frozen channel", "trained channel"], rows)


def _figure(mean: float, margin: float, published: float | None) -> str:
    return f"{mean:.1f} ± {margin:.1f}" + (f" ({published:.1f})" if published else "")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
