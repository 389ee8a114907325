"""Seconds to read a million labelled rows, beside another checkout.

Usage: python benchmarks/reading.py [CHECKOUT]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

NUM_ROWS = 1_000_000
# Runs in a new interpreter, so that it imports the checkout that is being timed.
READ = f"""
import sys, time, pathlib
from kimcnn_tf.data.files import read
start = time.perf_counter()
examples = read.read_examples([pathlib.Path(sys.argv[1])], read.FileOptions())
assert len(examples) == {NUM_ROWS}
print(time.perf_counter() - start)
"""


def write_files(folder):
    """Write the same rows as CSV and as JSON Lines, and return the two paths."""
    csv_path = folder / "rows.csv"
    json_path = folder / "rows.jsonl"
    with csv_path.open("w") as csv_file, json_path.open("w") as json_file:
        csv_file.write("text,label\n")
        for number in range(NUM_ROWS):
            text = f"my parcel, number {number}, is a week late"
            label = f"c{number % 10}"
            csv_file.write(f'"{text}",{label}\n')
            json_file.write(json.dumps({"text": text, "label": label}) + "\n")
    return csv_path, json_path


def seconds_to_read(path, checkout):
    """Return the seconds that a checkout's reader takes for a file."""
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    command = [sys.executable, "-c", READ, path]
    return float(subprocess.check_output(command, cwd=checkout, env=environment))


def main():
    checkouts = [Path(__file__).parent.parent, *map(Path, sys.argv[1:])]
    with tempfile.TemporaryDirectory() as folder:
        for path in write_files(Path(folder)):
            print(path.name, *(f"{seconds_to_read(path, checkout):.1f}" for checkout in checkouts))


if __name__ == "__main__":
    main()
