"""Run the published experiments, and write our figures beside theirs."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from kimcnn_tf.cli import flags
from kimcnn_tf.config import MODES
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.experiments.markdown import accuracy_table, neighbor_table
from kimcnn_tf.experiments.published import SETS
from kimcnn_tf.experiments.tables import PARTS, TABLES, Protocol
from kimcnn_tf.progress import logger, quiet
from kimcnn_tf.rules import one_of, require
from kimcnn_tf.startup import start_tensorflow

log = logger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("parts", metavar="PART", nargs="*", help=f"{', '.join(PARTS)} (default: all)")
    add("--datasets", metavar="NAME", nargs="+", choices=SETS, default=SETS, help="only these")
    add("--modes", metavar="MODE", nargs="+", choices=MODES, default=MODES, help="of part `paper`")
    add("--vectors", metavar="SPEC", help=f"{flags.VECTORS} (default: %(default)s)")
    add("--vector-std", metavar="S", type=float, help="rescale the vectors to this deviation")
    add("--folds", metavar="K", type=int, help="run the first K folds (default: %(default)s)")
    add("--seeds", metavar="N", type=int, help="runs on a fixed test split (default: %(default)s)")
    add("--patience", metavar="N", type=int, help="stop a published recipe early")
    add("--epochs", metavar="N", type=int, help="at most")
    add("--out", metavar="DIR", type=Path, default="results", help="(default: %(default)s)")
    parser.set_defaults(**asdict(Protocol()))


def run(args: argparse.Namespace) -> None:
    for part in args.parts:
        require("PART", part, one_of(PARTS))
    protocol = Protocol(**{field.name: getattr(args, field.name) for field in fields(Protocol)})
    sets = {
        part: TABLES[part].sets if part in TABLES else ("sst2",) for part in args.parts or PARTS
    }
    parts = [part for part, names in sets.items() if set(names) & set(args.datasets)]
    if not parts:
        raise KimCNNError(f"These parts use none of --datasets {args.datasets}; they use {sets}.")
    start_tensorflow()
    from kimcnn_tf.experiments.reproduce import Runner

    runner = Runner(args.out, protocol)
    for part in parts:
        results: Any
        with quiet():
            if part in TABLES:
                table = TABLES[part]
                rows = [row for row in table.rows if part != "paper" or row.name in args.modes]
                results = runner.table(table, args.datasets, rows)
                legend = "Test accuracy: our mean ± its 95% interval (published)."
                page = f"## {table.title}\n\n{legend}\n\n{accuracy_table(results)}"
            else:
                results = runner.neighbors()
                page = f"## Nearest words after training on SST-2\n\n{neighbor_table(results)}"
        used = ", ".join(f"{name} {value}" for name, value in asdict(protocol).items() if value)
        page += f"\n\nProtocol: {used}.\n"
        data = {"protocol": asdict(protocol), "results": results}
        (args.out / f"{part}.json").write_text(json.dumps(data, indent=1), "utf-8")
        (args.out / f"{part}.md").write_text(page, "utf-8")
        print(page, flush=True)
        log.info("Wrote %s and .json", args.out / f"{part}.md")
