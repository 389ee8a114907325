"""The results of `kimcnn reproduce` in Markdown: tables, verdicts, and one page with a picture."""

import math
import shlex
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from kimcnn_tf.config import MODES
from kimcnn_tf.paper.results import (
    ABLATION_BASELINE,
    EXPERIMENTS,
    PARTS,
    TITLES,
    Accuracies,
    Estimate,
    Neighbors,
    PartResults,
    Protocol,
    read_part,
)
from kimcnn_tf.writing import atomic_write

HOLDS = "Holds"
FAILS = "Does not hold"
UNSETTLED = "Too close to tell"

PAGE = "published.md"
PICTURE = "published.svg"
NOTES = "notes.md"  # the user's own text, such as where the vectors came from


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
    """Return a table with a row for each model, and a column for each data set.

    Each entry is our mean ± its 95% interval, with the published accuracy in brackets. Several data
    sets also get their mean. The last column has the model's number of runs on each data set.
    """
    titles = [TITLES[dataset] for dataset in table.datasets]
    has_mean = len(titles) > 1
    if has_mean:
        titles.append("Mean")
    rows = []
    for row in table.rows:
        cells = table.cells(row)
        estimates = [cell.estimate for cell in cells]
        if has_mean:
            estimates.append(table.mean(row))
        num_runs = ", ".join(str(len(cell.runs)) for cell in cells)
        rows.append([row, *map(str, estimates), num_runs])
    return _table(["", *titles, "Runs"], rows)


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
    first, *others = (f"| {' | '.join(cells)} |" for cells in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *others])


@dataclass(frozen=True, kw_only=True)
class _Panel:
    """One data set's part of the picture, whose axis runs from `low` to `high` per cent."""

    title: str
    low: int
    high: int
    estimates: list[Estimate]

    def position(self, accuracy: float) -> float:
        """Return where an accuracy lies on the axis, from 0 to 1."""
        return (accuracy - self.low) / (self.high - self.low)


def write_page(folder: Path) -> Path:
    """Write the page of the parts that have been run in a folder, and return its path."""
    parts = {part: read_part(folder, part) for part in PARTS}
    notes = ""
    if (folder / NOTES).is_file():
        notes = (folder / NOTES).read_text("utf-8").strip()
    import jinja2  # here, since every command imports this module and the light install lacks it

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kimcnn_tf.paper", "templates"),
        autoescape=jinja2.select_autoescape(["svg.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    functions = (accuracy_table, claim_table, neighbor_changes, neighbor_table, standing)
    templates.globals |= {function.__name__: function for function in functions}

    paper = parts["paper"]
    if isinstance(paper, Accuracies):
        picture = templates.get_template("picture.svg.jinja")
        _write(folder / PICTURE, picture.render(rows=paper.rows, panels=_panels(paper)))
    page = templates.get_template("page.md.jinja").render(
        **parts, notes=notes, picture=PICTURE, command=_command
    )
    _write(folder / PAGE, page.rstrip() + "\n")
    return folder / PAGE


def _command(part: str, results: PartResults) -> str:
    """Return the command that gives a part's results."""
    words = ["kimcnn", "reproduce", part]
    for field in fields(Protocol):
        value = getattr(results.protocol, field.name)
        if value != field.default:
            words += [f"--{field.name.replace('_', '-')}", str(value)]
    if isinstance(results, Accuracies):
        if results.datasets != list(EXPERIMENTS[part].sets):
            words += ["--datasets", *results.datasets]
        if part == "paper" and results.rows != list(MODES):
            words += ["--modes", *results.rows]
    return shlex.join(words)


def _panels(paper: Accuracies) -> list[_Panel]:
    """Return a panel for each data set, and one for their mean."""
    panels = []
    for dataset in paper.datasets:
        estimates = [cell.estimate for cell in paper.results if cell.dataset == dataset]
        panels.append(_panel(TITLES[dataset], estimates))
    panels.append(_panel("Mean", [paper.mean(row) for row in paper.rows]))
    return panels


def _panel(title: str, estimates: list[Estimate]) -> _Panel:
    """Return a panel whose axis holds all intervals and published figures, with whole ticks."""
    values = [estimate.published for estimate in estimates if estimate.published]
    for estimate in estimates:
        values += [estimate.low, estimate.high]
    low = 2 * math.floor(min(values) / 2)
    high = 2 * math.floor(max(values) / 2) + 2
    return _Panel(title=title, low=low, high=high, estimates=estimates)


def _write(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())
