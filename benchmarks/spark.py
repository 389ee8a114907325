"""Rows a second from Parquet to Parquet on local Spark, beside `kimcnn predict` on the same file.

Usage: python benchmarks/spark.py MODEL TEXTS [--rows N] [--cores N]

TEXTS has a text on each line, and is repeated to fill the rows. Both programs get the same number
of cores. The command's time includes its start. Spark's first job includes sending the model,
starting the workers and loading it, and its later jobs do not.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import kimcnn_tf.spark

ROWS_PER_GROUP = 50_000  # Spark splits a file between tasks only at its row groups
NUM_RUNS = 3


def write_table(texts_file, num_rows, path):
    """Write a Parquet file with the columns `id` and `text`."""
    lines = pa.array(texts_file.read_text("utf-8", errors="replace").splitlines())
    ids = np.arange(num_rows)
    table = pa.table({"id": ids, "text": lines.take(ids % len(lines))})
    # A dictionary would store the repeated texts once, which real data does not allow.
    pq.write_table(table, path, row_group_size=ROWS_PER_GROUP, use_dictionary=False)


def seconds_of_runs(run):
    """Return the wall-clock seconds of each of NUM_RUNS calls."""
    seconds = []
    for _ in range(NUM_RUNS):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return seconds


def time_command(model, source, out, num_cores):
    """Return the seconds of each run of `kimcnn predict`."""
    command = [sys.executable, "-m", "kimcnn_tf", "predict", model, "--input", source, "--out", out]
    command.append("--overwrite")
    environment = os.environ | {"KIMCNN_NUM_THREADS": str(num_cores)}

    def run():
        out.unlink(missing_ok=True)
        subprocess.run(command, env=environment, check=True)

    return seconds_of_runs(run)


def time_spark(model, source, out, num_cores):
    """Return the seconds that the session takes to start, and those of each job."""
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable, KIMCNN_NUM_THREADS="1"
    )
    builder = SparkSession.builder.master(f"local[{num_cores}]").config("spark.ui.enabled", False)
    start = time.perf_counter()
    with builder.getOrCreate() as spark:
        start_seconds = time.perf_counter() - start

        def run():
            scored = kimcnn_tf.spark.predict(spark.read.parquet(str(source)), model)
            scored.write.parquet(str(out), mode="overwrite")

        return start_seconds, seconds_of_runs(run)


def labels_in(path):
    return pq.read_table(path, columns=["id", "predicted_label"]).sort_by("id")["predicted_label"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--cores", type=int, default=2)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "texts.parquet")
        command_out = Path(folder, "command.parquet")
        spark_out = Path(folder, "spark")
        write_table(args.texts, args.rows, source)
        command_seconds = min(time_command(args.model, source, command_out, args.cores))
        start_seconds, job_seconds = time_spark(args.model, source, spark_out, args.cores)
        assert labels_in(spark_out).equals(labels_in(command_out))

    print(f"{args.rows:,} rows on {args.cores} cores. Spark started in {start_seconds:.1f} s.\n")
    print("| Program | Seconds | Rows a second | Speed against the command |\n|---|---|---|---|")
    results = {
        f"`kimcnn predict`, best of {NUM_RUNS}": command_seconds,
        "Spark, first job": job_seconds[0],
        f"Spark, best of {NUM_RUNS - 1} later jobs": min(job_seconds[1:]),
    }
    for name, seconds in results.items():
        speed = args.rows / seconds
        print(f"| {name} | {seconds:.1f} | {speed:,.0f} | {command_seconds / seconds:.2f} |")


if __name__ == "__main__":
    main()
