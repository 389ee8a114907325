"""The whole `train.py` command, on MR and on 800 of its rows.

Usage: python benchmarks/training.py [SEEDS]

Run it once before, so that the downloads and caches are there. Linux only.
"""

import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers

from kimcnn_tf.data.catalogue import load_dataset

HERE = Path(__file__).parent.parent


def written():
    """Return the bytes that this process and its ended children have handed to write()."""
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def measure(flags):
    """Run `train.py`, and return its cells of the table."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "train.py", "--mode", "multichannel", *flags, "--out", out]
        start = time.perf_counter()
        before = written()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen(command, cwd=HERE, **pipes) as process:
            _, _, usage = os.wait4(process.pid, 0)
            score = re.search(r"([\d.]+)%", process.stdout.readline()).group(1)
        seconds = time.perf_counter() - start
        cpu = usage.ru_utime + usage.ru_stime
        size = sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file())
        rest = (written() - before - size) / 1e6
        peak = usage.ru_maxrss * 1024 / 1e9
    return f"{seconds:.1f} | {cpu:.1f} | {peak:.2f} | {size / 1e6:.0f} | {rest:.0f} | {score}"


if __name__ == "__main__":
    print("Data | Seed | s | CPU s | Peak GB | Version MB | Other MB written | Accuracy")
    with tempfile.NamedTemporaryFile("w", suffix=".csv", encoding="utf-8", newline="") as small:
        rows = list(zip(*peers.decoded(load_dataset("mr").train), strict=True))[::13]
        csv.writer(small).writerows([("text", "label"), *rows])
        small.flush()
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 3):
            for data, flags in ("MR", []), (f"{len(rows)} rows", ["--data", small.name]):
                figures = measure([*flags, "--seed", str(seed)])
                print(data, seed, figures, sep=" | ", flush=True)
