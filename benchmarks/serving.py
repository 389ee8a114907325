"""The exports' speed and memory: a SavedModel in a session, as TF Serving runs it, or an ONNX file.

Usage: python benchmarks/serving.py EXPORT [OTHER_EXPORT ...]

Each is a version's folder or an .onnx file, of a model trained on MR. Each lives in its own
process, and they take turns. The ratio is to the first. Linux only.
"""

import functools
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BATCH = 256
ROUNDS = 7
# Together these make a request of 4 MB, which is gRPC's usual limit.
LONG_TEXTS = 4000
LONG_BYTES = 1000


def mr_texts():
    """Return MR's texts, shuffled."""
    import numpy as np
    import peers

    from kimcnn_tf.data.catalogue import load_dataset

    return np.random.default_rng(0).permutation(peers.decoded(load_dataset("mr").train)[0]).tolist()


def started():
    """Return the megabytes of Python and TensorFlow alone, which a server mostly does without."""
    from kimcnn_tf.progress import start_tensorflow

    start_tensorflow()
    return megabytes("VmRSS")


@functools.cache
def served(folder, copy=0):
    """Load a version, and return a function for each signature. Each `copy` is loaded anew."""
    if folder.endswith(".onnx"):
        return {"serving_default": onnx_function(folder)}
    import tensorflow as tf

    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def
    return {
        name: session.make_callable(
            [info.name for info in signature.outputs.values()],
            [info.name for info in signature.inputs.values()],
        )
        for name, signature in signatures.items()
        if not name.startswith("__")
    }


def onnx_function(path):
    """Load an ONNX file, and return a function from texts to its outputs."""
    import numpy as np
    import onnxruntime

    session = onnxruntime.InferenceSession(path)

    def predict(texts):
        utf8 = np.array([text.encode() for text in texts]).view(np.uint8)
        return session.run(None, {"utf8": utf8.reshape(len(texts), -1)})

    return predict


def speed(folder, texts):
    """Return the texts a second in batches, and the milliseconds for a single text."""
    predict = served(folder)["serving_default"]

    def seconds(batch):
        start = time.perf_counter()
        predict(batch)
        return time.perf_counter() - start

    batches = [seconds(texts[i : i + BATCH]) for i in range(0, 20 * BATCH, BATCH)]
    singles = [seconds([text]) for text in texts[:200]]
    return BATCH / statistics.median(batches), 1000 * statistics.median(singles)


def megabytes(field):
    """Return one of the kernel's memory figures for this process."""
    _, _, rest = Path("/proc/self/status").read_text().partition(f"{field}:")
    kibibytes = int(rest.split()[0])
    return kibibytes * 1024 / 1e6


def peak(function, *args):
    """Call a function, and return the most megabytes that were resident meanwhile."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    function(*args)
    return megabytes("VmHWM")


def memory(folder, texts):
    """Return the megabytes when idle, while a second version loads, and that a request adds."""
    import tensorflow as tf

    def example(text):
        record = tf.train.Example()
        record.features.feature["text"].bytes_list.value.append(text.encode())
        return record.SerializeToString()

    long = [" ".join(texts[i : i + 20])[:LONG_BYTES] for i in range(LONG_TEXTS)]
    requests = {"serving_default": long, "embed": long, "classify": list(map(example, long))}
    idle = megabytes("VmRSS")
    roll_out = peak(lambda: served(folder, 1)["serving_default"](texts[:BATCH]))
    both = megabytes("VmRSS")
    return idle, roll_out, max(peak(served(folder)[k], v) for k, v in requests.items()) - both


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as pool:
        texts = pool.submit(mr_texts).result()
    pools = {folder: ProcessPoolExecutor(1, context) for folder in sys.argv[1:]}
    bare = {folder: pool.submit(started).result() for folder, pool in pools.items()}
    rounds = [
        {f: p.submit(speed, f, texts).result() for f, p in pools.items()} for _ in range(ROUNDS)
    ]
    print("Export | Texts/s at 256 | Ratio | ms at 1 | MB: bare | idle | roll-out | 4 MB request")
    for folder, pool in pools.items():
        rate, single = map(statistics.median, zip(*(r[folder] for r in rounds), strict=True))
        ratio = statistics.median(r[folder][0] / r[sys.argv[1]][0] for r in rounds)
        cells = [folder, f"{rate:,.0f}", f"{ratio:.2f}", f"{single:.2f}"]
        if not folder.endswith(".onnx"):
            sizes = (bare[folder], *pool.submit(memory, folder, texts).result())
            cells += [f"{size:,.0f}" for size in sizes]
        print(*cells, sep=" | ", flush=True)
