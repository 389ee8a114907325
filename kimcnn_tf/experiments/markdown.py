"""Reproduced results as Markdown."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from typing import Any


def accuracy_table(cells: Sequence[dict[str, Any]]) -> str:
    """Each cell is our mean ± the standard deviation over its runs, then (the published figure)."""
    sets = list(dict.fromkeys(cell["dataset"] for cell in cells))
    rows = []
    for name in dict.fromkeys(cell["row"] for cell in cells):
        own = [cell for cell in cells if cell["row"] == name]
        scores = [[run["accuracy"] for run in cell["runs"]] for cell in own]
        theirs = [cell["published"] for cell in own]
        mean = statistics.mean(map(statistics.mean, scores))
        last = _figure([mean], statistics.mean(theirs) if all(theirs) else None)
        rows.append([name, *map(_figure, scores, theirs), last])
    runs = {cell["dataset"]: str(len(cell["runs"])) for cell in cells}
    return _table(["", *sets, "mean"], [*rows, ["runs", *runs.values(), ""]])


def neighbor_table(words: dict[str, dict[str, list]]) -> str:
    def nearest(pairs: list) -> str:
        return ", ".join(f"`` {word} ``" if "`" in word else f"`{word}`" for word, _ in pairs)

    rows = [[f"`{word}`", *map(nearest, channels.values())] for word, channels in words.items()]
    return _table(["word", "frozen channel", "trained channel"], rows)


def _figure(scores: Sequence[float], published: float | None) -> str:
    spread = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.1f}{spread}" + (f" ({published:.1f})" if published else "")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
