"""Early stopping, resuming, continuing and distributing."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
import toy

from kimcnn_tf import TextClassifier
from kimcnn_tf.config import resolve
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.model.averaging import WeightAverage
from kimcnn_tf.store import folder
from kimcnn_tf.training.checkpoint import Checkpoints, Progress, Snapshot
from kimcnn_tf.training.run import Run
from kimcnn_tf.training.train import train


def assert_same_model(a, b, atol=0.0):
    assert_same_weights(folder.load(a).model, folder.load(b).model, atol)


def assert_same_weights(a, b, atol=0.0):
    for ours, theirs in zip(a.weights.arrays, b.weights.arrays, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)


def test_early_stopping_restores_the_best_epoch(vectors):
    texts, labels = toy.corpus()
    wrong = labels[1:] + labels[:1]  # the better it learns, the worse this dev data scores
    splits = Splits("toy", as_examples(texts, labels), as_examples(texts, wrong))
    options = {**toy.QUICK, "learning_rate": 1e-3, "patience": 2}

    def fit(epochs):
        settings = resolve(**options | {"epochs": epochs})
        return train(Run(splits=splits, settings=settings, vectors=str(vectors)))

    stopped = fit(30)
    training = stopped.record.training
    assert len(training.history) == training.best_epoch + 2 < 30
    short = fit(training.best_epoch)
    assert_same_weights(stopped.model, short.model)


def interrupt_in_chunk(patch, number):
    update, chunks = WeightAverage.update, itertools.count(1)

    def update_then_interrupt(*args):
        update(*args)
        if next(chunks) == number:
            signal.raise_signal(signal.SIGINT)

    patch.setattr(WeightAverage, "update", update_then_interrupt)


@pytest.mark.parametrize(("chunks", "place"), [(4, "1 and 8 steps"), (6, "1 and 20 steps")])
def test_resuming_ends_as_an_unbroken_run_does(kimcnn, quick, tmp_path, monkeypatch, chunks, place):
    kimcnn("train", *quick, "--out", tmp_path / "unbroken")
    command = ["train", *quick, "--out", tmp_path / "a"]
    with monkeypatch.context() as patch:
        interrupt_in_chunk(patch, chunks)
        assert "--resume" in kimcnn(*command, status=130).err
    with monkeypatch.context() as patch:  # the same command again must not cost the checkpoint
        interrupt_in_chunk(patch, 1)
        assert "left a checkpoint" in kimcnn(*command, status=130).err
    assert "same data and settings" in kimcnn(*command, "--resume", "--seed", 1, status=2).err
    assert f"Resuming after epoch {place}" in kimcnn(*command, "--resume").err
    assert_same_model(tmp_path / "a", tmp_path / "unbroken")
    assert not (tmp_path / "a/.checkpoints").exists()


def test_a_large_checkpoint_waits_longer(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    checkpoints = Checkpoints(tmp_path, False, tf.distribute.get_strategy())
    monkeypatch.setattr(time, "monotonic", lambda: 10)
    assert checkpoints.is_due(10**7)
    assert not checkpoints.is_due(10**8)
    monkeypatch.setattr(time, "monotonic", lambda: 600)
    assert checkpoints.is_due(10**12)


def test_two_identical_commands_share_a_checkpoint(tmp_path):
    def opened(resume):
        checkpoints = Checkpoints(tmp_path / "c", resume, tf.distribute.get_strategy())
        return checkpoints, checkpoints.open("run")

    def snapshot(steps):
        return Snapshot(progress=Progress(steps=steps), variables=[np.full(2, steps)])

    ahead, _ = opened(resume=False)
    behind, _ = opened(resume=False)
    ahead.save(snapshot(5), total_steps=5)
    behind.save(snapshot(2), total_steps=2)
    assert opened(resume=True)[1].variables[0].tolist() == [5, 5]
    ahead.discard()
    assert not (tmp_path / "c").exists()
    behind.save(snapshot(3), total_steps=3)
    assert opened(resume=True)[1].progress.steps == 3


def test_a_nan_loss_exports_nothing(kimcnn, quick, tmp_path):
    printed = kimcnn("train", *quick, "--learning-rate", 1e30, "--out", tmp_path, status=2)
    assert "NaN" in printed.err
    assert not list(tmp_path.rglob("saved_model.pb"))


def test_continuing_adds_words_and_labels(kimcnn, classifier, saved, vectors, tmp_path):
    texts, labels = toy.corpus(cues={"PETS": ["cat"], "cars": ["truck", "van"]})
    command = ["train", "--data", toy.write_csv(tmp_path / "new.csv", texts, labels)]
    command += ["--init-from", saved, "--vectors", vectors, "--out", tmp_path]
    kimcnn(*command, "--learning-rate", 1e-9, "--epochs", 1)
    old_classes = TextClassifier.load(tmp_path).predict_proba(toy.corpus()[0])[:, [0, 2, 3]]
    assert classifier.classes_[old_classes.argmax(axis=1)].tolist() == toy.corpus()[1]

    kimcnn(*command)
    continued = TextClassifier.load(tmp_path)
    assert continued.classes_.tolist() == ["Food", "cars", "pets", "sky"]
    assert continued.predict(["a truck", "the cat"]).tolist() == ["cars", "pets"]


@pytest.fixture
def uneven(quick, data):
    """With 216 training rows, batches of 43 split unevenly and the last leaves a replica empty."""
    return [*map(str, quick), "--dev", str(data), "--batch-size", "43", "--learning-rate", "0.003"]


TWO_DEVICES = """
import sys, tensorflow as tf
tf.config.set_visible_devices([], "GPU")
two = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
"""
KERAS_FIT = """
import numpy as np, kimcnn_tf
ids = np.random.default_rng(0).integers(0, 9, (32, 4), dtype="int32")

def fit(strategy, maps):
    with strategy.scope():
        model = kimcnn_tf.build_model(np.eye(9), 2, maps=maps, widths=[2], seed=0)
    model.fit(ids, ids[:, 0] % 2, batch_size=8, shuffle=False, verbose=0)
    return model.predict(ids, verbose=0)

for maps in 3, 4:  # as when a notebook cell is edited and rerun
    one = fit(tf.distribute.get_strategy(), maps)
    two = fit(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), maps)
    print(np.abs(one - two).max())
"""


def test_two_devices_match_one(kimcnn, uneven, tmp_path):
    script = TWO_DEVICES + "from kimcnn_tf.cli.main import main; sys.exit(main())"
    flags = ["train", *uneven, "--out"]
    toy.python("-c", script, *flags, tmp_path / "two", "--distribute", "mirrored")
    kimcnn(*flags, tmp_path / "one")
    assert_same_model(tmp_path / "two", tmp_path / "one", atol=1e-4)


def test_keras_fit_on_two_devices_matches_one():
    first, rerun = map(float, toy.python("-c", TWO_DEVICES + KERAS_FIT).stdout.split())
    assert first < 1e-5
    assert rerun < 1e-5


def start_workers(flags, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = [
            sys.executable,
            "-m",
            "kimcnn_tf",
            "train",
            *flags,
            "--distribute",
            "multi-worker",
        ]
        command += ["--out", tmp_path / f"worker{index}"]
        environment = {**os.environ, "TF_CONFIG": config}
        workers.append(
            subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        )
    return workers


def test_two_workers_match_one_process_after_a_kill(kimcnn, uneven, tmp_path):
    flags = [*uneven, "--epochs", "12", "--tensorboard", str(tmp_path / "curves")]
    workers = start_workers(flags, tmp_path)
    try:
        deadline = time.monotonic() + 200
        while not any(tmp_path.rglob("*.npz")):
            assert time.monotonic() < deadline and workers[0].poll() is None
            time.sleep(0.005)
        workers[1].kill()
        assert "--resume" in workers[0].communicate(timeout=200)[1]

        workers = start_workers([*flags, "--resume"], tmp_path)
        for worker in workers:
            assert "Resuming after epoch" in worker.communicate(timeout=200)[1]
            assert worker.returncode == 0
    finally:
        for worker in workers:
            worker.kill()
    assert not (tmp_path / "worker1").exists()
    kimcnn("train", *flags, "--out", tmp_path / "one")
    assert_same_model(tmp_path / "worker0", tmp_path / "one", atol=1e-3)
