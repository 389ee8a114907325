"""Seconds to read a million labelled rows, beside another checkout.

Usage: python benchmarks/reading.py [CHECKOUT]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROWS = [(f"my parcel, number {i}, is a week late", f"c{i % 10}") for i in range(1_000_000)]
READ = """
import sys, time, pathlib
from kimcnn_tf.data.files import read
start = time.perf_counter()
assert len(read.read_examples([pathlib.Path(sys.argv[1])], read.FileOptions())) == 1_000_000
print(f"{time.perf_counter() - start:.1f}", end="")
"""
FILES = {
    "a.csv": "text,label\n" + "".join(f'"{text}",{label}\n' for text, label in ROWS),
    "a.jsonl": "".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in ROWS),
}

with tempfile.TemporaryDirectory() as folder:
    for name, content in FILES.items():
        (path := Path(folder, name)).write_text(content)
        command = [sys.executable, "-c", READ, path]
        checkouts = Path(__file__).parent.parent, *sys.argv[1:]
        print(name, *(subprocess.check_output(command, cwd=c, text=True) for c in checkouts))
