"""Writing one Markdown page, with a picture, of all the results in a folder."""

import math
import shlex
from dataclasses import dataclass, fields
from pathlib import Path

import jinja2

from kimcnn_tf.config import MODES
from kimcnn_tf.paper import markdown
from kimcnn_tf.paper.definitions import EXPERIMENTS, PARTS, TITLES, Protocol
from kimcnn_tf.paper.results import Accuracies, Estimate, PartResults, read_part
from kimcnn_tf.writing import atomic_write

PAGE = "published.md"
PICTURE = "published.svg"
NOTES = "notes.md"  # the user's own text, such as where the vectors came from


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
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kimcnn_tf.paper", "templates"),
        autoescape=jinja2.select_autoescape(["svg.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

    paper = parts["paper"]
    if isinstance(paper, Accuracies):
        picture = templates.get_template("picture.svg.jinja")
        _write(folder / PICTURE, picture.render(rows=paper.rows, panels=_panels(paper)))
    page = templates.get_template("page.md.jinja").render(
        **parts, notes=notes, picture=PICTURE, markdown=markdown, command=_command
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
