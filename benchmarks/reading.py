"""Seconds to read a million labelled rows, beside Python's own parsers, which check nothing.

Usage: python benchmarks/reading.py
"""

import csv
import json
import tempfile
import time
from pathlib import Path

from kimcnn_tf.files.layout import FileOptions
from kimcnn_tf.files.read import read_examples

NUM_ROWS = 1_000_000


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


def read_with_kimcnn(path):
    return read_examples([path], FileOptions())


def read_with_python(path):
    with path.open(newline="") as file:
        rows = csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file)
        return [(row["text"], row["label"]) for row in rows]


def seconds_to_read(path, read):
    start = time.perf_counter()
    assert len(read(path)) == NUM_ROWS
    return time.perf_counter() - start


def main():
    print("File | kimcnn | Python's csv or json")
    with tempfile.TemporaryDirectory() as folder:
        for path in write_files(Path(folder)):
            ours = seconds_to_read(path, read_with_kimcnn)
            peers = seconds_to_read(path, read_with_python)
            print(f"{path.name} | {ours:.1f} | {peers:.1f}")


if __name__ == "__main__":
    main()
