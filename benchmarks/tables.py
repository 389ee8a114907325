"""CPU time and peak memory of `kimcnn predict --out`, beside `--csv`, which works row by row.

Usage: python benchmarks/tables.py MODEL [ROWS ...]

Each row has an id, a number, and 8 to 30 of the model's 20,000 first words, drawn by Zipf's law.
Every command is a new process, timed from its start, and runs once before on a small table, so
that nothing is compiled while it is timed.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from kimcnn_tf.store import folder
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS

SIZES = (1_000_000, 4_000_000)
WARM_UP_ROWS = 2000
NUM_WORDS = 20_000
# A process's peak memory starts at its parent's, so a small process in between starts the command.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


class Usage(NamedTuple):
    cpu_seconds: float
    peak_mb: float


def write_rows(work, words, num_rows):
    """Write the same rows as rows.parquet and rows.csv."""
    rng = np.random.default_rng(0)
    offsets = np.concatenate([[0], rng.integers(8, 31, num_rows).cumsum()])
    shares = 1 / np.arange(1, len(words) + 1)
    word_ids = rng.choice(len(words), offsets[-1], p=shares / shares.sum())
    tokens = pa.ListArray.from_arrays(offsets, pa.array(words).take(word_ids))
    texts = pc.binary_join(tokens, " ")
    table = pa.table({"id": np.arange(num_rows), "text": texts, "amount": rng.random(num_rows)})
    pyarrow.parquet.write_table(table, work / "rows.parquet")
    pyarrow.csv.write_csv(table, work / "rows.csv")


def measure(arguments):
    """Run `kimcnn predict`, and return what it used."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, "-m", "kimcnn_tf", "predict"]
    result = subprocess.run(command + arguments, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    seconds, peak = map(float, result.stdout.split())
    return Usage(cpu_seconds=seconds, peak_mb=peak / MAXRSS_PER_MB)


def main():
    model = Path(sys.argv[1]).resolve()
    sizes = [int(size) for size in sys.argv[2:]] or SIZES
    words = folder.load(model).model.vocabulary[len(SPECIAL_WORDS) : NUM_WORDS]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        from_parquet = [model, "--input", work / "rows.parquet"]
        from_csv = [model, "--input", work / "rows.csv"]
        peer = [*from_parquet, "--csv"]
        runs = {
            "Parquet to Parquet": [*from_parquet, "--out", work / "out.parquet", "--overwrite"],
            "CSV to CSV": [*from_csv, "--out", work / "out.csv", "--overwrite"],
        }
        write_rows(work, words, WARM_UP_ROWS)
        measure(peer)
        measure(runs["Parquet to Parquet"])

        print("| Rows | Command | CPU seconds | Share of the peer's | Peak MB |")
        print("|---|---|---|---|---|")
        for num_rows in sizes:
            write_rows(work, words, num_rows)
            peer_usage = measure(peer)
            usages = {"The peer: Parquet to `--csv`": peer_usage}
            usages |= {title: measure(arguments) for title, arguments in runs.items()}
            assert pyarrow.parquet.read_metadata(work / "out.parquet").num_rows == num_rows
            for title, usage in usages.items():
                share = usage.cpu_seconds / peer_usage.cpu_seconds
                print(
                    f"| {num_rows:,} | {title} | {usage.cpu_seconds:.1f} | {share:.2f} "
                    f"| {usage.peak_mb:.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
