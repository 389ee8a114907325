"""Run the published experiments, and write our figures beside the published ones."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING

from kimcnn_tf.cli import flags
from kimcnn_tf.config import MODES
from kimcnn_tf.errors import KimCNNError, one_of, require
from kimcnn_tf.paper.page import accuracy_table, neighbor_table, write_page
from kimcnn_tf.paper.results import (
    EXPERIMENTS,
    PARTS,
    SETS,
    PartResults,
    Protocol,
    read_part,
    write_part,
)
from kimcnn_tf.progress import logger, quiet, start_tensorflow

if TYPE_CHECKING:
    from kimcnn_tf.paper.reproduce import Runner

log = logger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "parts",
        metavar="PART",
        nargs="*",
        help=f"the experiments to run: {', '.join(PARTS)} (default: all)",
    )
    add(
        "--datasets",
        metavar="NAME",
        nargs="+",
        choices=SETS,
        default=SETS,
        help="use only these data sets (default: all)",
    )
    add(
        "--modes",
        metavar="MODE",
        nargs="+",
        choices=MODES,
        default=MODES,
        help="in the part `paper`, train only these modes (default: all)",
    )
    add("--vectors", metavar="SPEC", help=f"{flags.VECTORS_HELP} (default: %(default)s)")
    add(
        "--vector-std",
        metavar="S",
        type=float,
        help="rescale the word vectors to this standard deviation",
    )
    add(
        "--folds",
        metavar="K",
        type=int,
        help="run only the first K cross-validation folds (default: %(default)s)",
    )
    add(
        "--multichannel-folds",
        metavar="K",
        type=int,
        help="in the part `paper`, run K folds of the multichannel mode (default: as --folds)",
    )
    add(
        "--seeds",
        metavar="N",
        type=int,
        help="how many times to train on a data set that has a test split (default: %(default)s)",
    )
    add(
        "--patience",
        metavar="N",
        type=int,
        help="stop a published recipe after N epochs without improvement",
    )
    add("--epochs", metavar="N", type=int, help="train for at most N epochs")
    add(
        "--out",
        metavar="DIR",
        type=Path,
        default="results",
        help="the folder for the results (default: %(default)s)",
    )
    add(
        "--page-only",
        action="store_true",
        help="train nothing, and only rewrite the page from the results in --out",
    )
    parser.set_defaults(**asdict(Protocol()))


def run(args: argparse.Namespace) -> None:
    """Run each part, and write its results as Markdown and as JSON, and on the folder's page."""
    if args.page_only:
        _write_page(args.out)
        return
    parts = _select_parts(args.parts or PARTS, args.datasets)
    protocol = Protocol(**{field.name: getattr(args, field.name) for field in fields(Protocol)})
    start_tensorflow()
    from kimcnn_tf.paper.reproduce import Runner

    runner = Runner(args.out, protocol)
    for part in parts:
        with quiet():
            results, markdown = _run_part(runner, part, args.datasets, args.modes)
        _write_results(args.out, part, results, markdown)
        _write_page(args.out)


def _write_page(folder: Path) -> None:
    """Write the page of all the results in a folder."""
    if not any(read_part(folder, part) for part in PARTS):
        raise KimCNNError(
            f"The page needs the results of an earlier run; {folder} has none. "
            "Give that run's --out."
        )
    log.info("Wrote %s.", write_page(folder))


def _select_parts(parts: Sequence[str], datasets: Sequence[str]) -> list[str]:
    """Return the parts that use at least one of the data sets."""
    datasets_by_part = {}
    for part in parts:
        require("PART", part, one_of(PARTS))
        # The one part that is not a table of accuracies is that of nearest words, on SST-2.
        datasets_by_part[part] = EXPERIMENTS[part].sets if part in EXPERIMENTS else ("sst2",)
    selected = [part for part, used in datasets_by_part.items() if set(used) & set(datasets)]
    if not selected:
        usable = sorted(set().union(*datasets_by_part.values()))
        raise KimCNNError(
            f"--datasets must name a data set that these parts use; got {', '.join(datasets)}. "
            f"Choose from {', '.join(usable)}."
        )
    return selected


def _run_part(
    runner: Runner, part: str, datasets: Sequence[str], modes: Sequence[str]
) -> tuple[PartResults, str]:
    """Run one part, and return its results, and the same as Markdown."""
    if part not in EXPERIMENTS:
        neighbors = runner.neighbors()
        title = "Nearest words after training on SST-2"
        return neighbors, f"## {title}\n\n{neighbor_table(neighbors.results)}"
    table = EXPERIMENTS[part]
    rows = list(table.rows)
    if part == "paper":
        rows = [row for row in rows if row.name in modes]
    accuracies = runner.table(table, datasets, rows)
    legend = "Test accuracy: our mean ± its 95% interval (published)."
    return accuracies, f"## {table.title}\n\n{legend}\n\n{accuracy_table(accuracies)}"


def _write_results(folder: Path, part: str, results: PartResults, markdown: str) -> None:
    """Write PART.json and PART.md, each with the protocol, and print the Markdown."""
    protocol = asdict(results.protocol)
    options = ", ".join(f"{name} {value}" for name, value in protocol.items() if value)
    section = f"{markdown}\n\nProtocol: {options}.\n"
    write_part(folder, part, results)
    (folder / f"{part}.md").write_text(section, "utf-8")
    print(section, flush=True)
