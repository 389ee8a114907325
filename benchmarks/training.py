"""The whole `train.py` command, on MR and on 1,000 titles.

Usage: python benchmarks/training.py DATA [SEEDS] [OTHER_CHECKOUT]

Another checkout, such as the last release's, takes turns with this one. Run each once before, so
that the downloads and caches are there. `corpora.py` lists the files in DATA. Linux only.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent.parent


def written():
    """Return the bytes that this process and its ended children have handed to write()."""
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def measure(checkout, flags):
    """Run `train.py`, and return its cells of the table."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "train.py", "--mode", "multichannel", *flags, "--out", out]
        start = time.perf_counter()
        before = written()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen(command, cwd=checkout, **pipes) as process:
            _, _, usage = os.wait4(process.pid, 0)
            score = re.search(r"([\d.]+)%", process.stdout.readline()).group(1)
        seconds = time.perf_counter() - start
        cpu = usage.ru_utime + usage.ru_stime
        size = sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file())
        rest = (written() - before - size) / 1e6
        peak = usage.ru_maxrss * 1024 / 1e9
    return f"{seconds:.1f} | {cpu:.1f} | {peak:.2f} | {size / 1e6:.0f} | {rest:.0f} | {score}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("seeds", type=int, nargs="?", default=3)
    parser.add_argument("others", type=Path, nargs="*")
    args = parser.parse_args()
    titles = args.data.resolve() / "typed/titles-train.csv.gz"
    print("Data | Seed | Checkout | s | CPU s | Peak GB | Version MB | Other MB written | Accuracy")
    for seed in range(args.seeds):
        for name, flags in ("MR", []), ("Titles", ["--data", titles]):
            for checkout in [HERE, *args.others]:
                figures = measure(checkout, [*flags, "--seed", str(seed)])
                print(name, seed, checkout, figures, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
