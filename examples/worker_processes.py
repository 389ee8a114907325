"""Classify a file's lines in worker processes: python examples/worker_processes.py MODEL FILE

Each worker loads the model from its path, once. A task carries only its texts.
"""

import functools
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from kimcnn_tf import TextClassifier

NUM_WORKERS = 2
TEXTS_PER_TASK = 1000  # enough for the work to outweigh the cost of sending a task


@functools.cache
def load(model):
    """Return the classifier at a path. Only a process's first call loads it."""
    os.environ["KIMCNN_NUM_THREADS"] = "1"  # the workers share out the cores already
    return TextClassifier.load(model)


def predict(model, texts):
    """Return the texts' labels. This runs in a worker."""
    return load(model).predict(texts).tolist()


def main(model, file):
    """Print the label of each line, in order."""
    texts = Path(file).read_text("utf-8").removesuffix("\n").split("\n")
    starts = range(0, len(texts), TEXTS_PER_TASK)
    tasks = [texts[start : start + TEXTS_PER_TASK] for start in starts]
    with ProcessPoolExecutor(NUM_WORKERS) as pool:
        for labels in pool.map(functools.partial(predict, model), tasks):
            print(*labels, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
