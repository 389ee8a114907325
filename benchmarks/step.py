"""Milliseconds for a training step on MR: multichannel, 300 dimensions, batches of 50.

Usage: python benchmarks/step.py

Each contender lives in its own process, and they take turns, so that noise hits all alike.
"""

import functools
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

BATCH = 50  # as in the paper
DIMENSIONS = 300  # as in the paper
ROUNDS = 7


def keras_steps(words, stock, steps):
    """Return a number of steps, and a function that runs them with a vocabulary of `words`."""
    import numpy as np
    import peers

    from kimcnn_tf import build_model

    ids, labels, vocabulary = peers.mr_ids()
    rng = np.random.default_rng(0)
    spread = np.append(0, rng.permutation(np.arange(1, words))[: len(vocabulary)])
    model = build_model(rng.normal(0, 0.17, (words, DIMENSIONS)), seed=0)
    if stock:
        model = peers.stock_keras(model)
    data = peers.batches(spread[ids], labels, BATCH).repeat()
    return steps, lambda: model.fit(data, steps_per_epoch=steps, shuffle=False, verbose=0)


def pytorch_steps(steps=5):
    """Return a number of steps, and a function that runs them on the same network in PyTorch."""
    import peers
    import torch
    from torch import nn

    ids, labels, vocabulary = peers.mr_ids()
    ids = torch.tensor(ids).long()
    labels = torch.tensor(labels)
    channels = [nn.Embedding(len(vocabulary), DIMENSIONS, padding_idx=0) for _ in range(2)]
    channels[0].requires_grad_(False)
    convolutions = [nn.Conv1d(2 * DIMENSIONS, 100, w, padding=w - 1) for w in (3, 4, 5)]
    head = nn.Sequential(nn.Dropout(0.5), nn.Linear(300, 2))
    optimizer = torch.optim.Adadelta(
        nn.ModuleList([channels[1], *convolutions, head]).parameters(), rho=0.95
    )

    def run():
        for rows in torch.randint(len(ids), (steps, BATCH)):
            batch = ids[rows][:, ids[rows].any(0)]  # padded to this batch's longest text
            x = torch.cat([channel(batch) for channel in channels], 2).transpose(1, 2)
            pooled = torch.cat([conv(x).relu().amax(2) for conv in convolutions], 1)
            optimizer.zero_grad()
            nn.functional.cross_entropy(head(pooled), labels[rows]).backward()
            optimizer.step()
            head[1].weight.data.renorm_(2, 0, 3)

    return steps, run


def products(steps=200):
    """Return a number of steps, and a function that runs only their forward matrix products."""
    import numpy as np
    import peers
    import tensorflow as tf

    ids, _, _ = peers.mr_ids()
    words = int(np.mean([len(np.unique(ids[i : i + BATCH])) for i in range(0, 5000, BATCH)]))
    embeddings = tf.random.normal([words, 2 * DIMENSIONS])
    filters = tf.random.normal([2 * DIMENSIONS, 1200])
    return steps, lambda: [tf.matmul(embeddings, filters).shape for _ in range(steps)]


CONTENDERS = {
    "stock Keras": functools.partial(keras_steps, 20_000, True, 4),
    "PyTorch": pytorch_steps,
    "kimcnn, 20,000 words": functools.partial(keras_steps, 20_000, False, 100),
    "kimcnn, 200,000 words": functools.partial(keras_steps, 200_000, False, 100),
    "the forward product alone": products,
}


@functools.cache
def prepared(name):
    """Build a contender and warm it up, once in its process."""
    if name == "stock Keras":
        # oneDNN's gradient for a kernel this wide is far slower than TensorFlow's own.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    steps, run = CONTENDERS[name]()
    run()
    return steps, run


def milliseconds(name):
    """Return the milliseconds that one of a contender's steps takes."""
    steps, run = prepared(name)
    start = time.perf_counter()
    run()
    return 1000 * (time.perf_counter() - start) / steps


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    pools = {name: ProcessPoolExecutor(1, context) for name in CONTENDERS}
    rounds = [
        {name: pool.submit(milliseconds, name).result() for name, pool in pools.items()}
        for _ in range(ROUNDS)
    ]
    print("| Step | ms, median | Range | Times stock Keras |\n|---|---|---|---|")
    stock = statistics.median(times["stock Keras"] for times in rounds)
    for name in CONTENDERS:
        times = [times[name] for times in rounds]
        ms = statistics.median(times)
        print(f"| {name} | {ms:.1f} | {min(times):.1f}–{max(times):.1f} | {stock / ms:.1f} |")
