"""Time and peak memory of `kimcnn train` as the file grows.

Usage: python benchmarks/scale.py [ROWS ...] [-- FLAGS OF kimcnn train]

The rows are synthetic: 12 words from a Zipf distribution over 500,000, one word that names the
class, and sorted by class.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CLASSES = 10
WORDS = 500_000
BLOCK = 10_000  # rows drawn at a time


def write_rows(path, rows):
    """Write a CSV file of synthetic rows."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("text,label\n")
        for start in range(0, rows, BLOCK):
            for i, words in enumerate((rng.zipf(1.2, (BLOCK, 12)) % WORDS).tolist(), start):
                label = i * CLASSES // rows
                file.write(f"{' '.join(f'w{word}' for word in words)} cue{label},c{label}\n")


def measure(rows, flags):
    """Train on a file of this many rows, and print its line of the table."""
    with tempfile.TemporaryDirectory() as folder:
        write_rows(Path(folder) / "rows.csv", rows)
        command = [sys.executable, "-m", "kimcnn_tf", "train", "--data", "rows.csv", *flags]
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            _, _, usage = os.wait4(process.pid, 0)
            score = process.stdout.readline().strip()
        seconds = time.perf_counter() - start
        peak = usage.ru_maxrss * 1024 / 1e9
        print(f"| {rows:,} | {seconds:.0f} | {peak:.2f} | {score} |", flush=True)


if __name__ == "__main__":
    arguments = [*sys.argv[1:], "--"]
    split = arguments.index("--")
    print("| Rows | Seconds | Peak GB | Score |\n|---|---|---|---|")
    for size in arguments[:split] or (100_000, 1_000_000, 2_000_000):
        measure(int(size), arguments[split + 1 : -1])
