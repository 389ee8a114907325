"""Early stopping, resuming, continuing and distributing."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import keras
import numpy as np
import pytest
import toy

from kimcnn_tf import TextClassifier, build_model
from kimcnn_tf.config import resolve
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.model.callbacks import AverageWeights
from kimcnn_tf.store import folder
from kimcnn_tf.training.checkpoint import Checkpoints
from kimcnn_tf.training.task import Task
from kimcnn_tf.training.train import train
from kimcnn_tf.training.validation import EarlyStopping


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
        return train(Task.of(splits=splits, settings=settings, vectors=str(vectors)))

    stopped = fit(30)
    training = stopped.record.training
    assert len(training.history) == training.best_epoch + 2 < 30
    short = fit(training.best_epoch)
    assert_same_weights(stopped.model, short.model)


def interrupt_at_step(patch, step):
    def interrupt(self, batch, logs):
        if self.model.optimizer.iterations.numpy() == step:
            signal.raise_signal(signal.SIGINT)

    patch.setattr(EarlyStopping, "on_train_batch_end", interrupt)


@pytest.mark.parametrize(("step", "place"), [(28, "1 and 8 steps"), (80, "4 and 0 steps")])
def test_resuming_ends_as_an_unbroken_run_does(kimcnn, quick, tmp_path, monkeypatch, step, place):
    kimcnn("train", *quick, "--out", tmp_path / "unbroken")
    command = ["train", *quick, "--out", tmp_path / "a"]
    with monkeypatch.context() as patch:
        interrupt_at_step(patch, step)
        assert "--resume" in kimcnn(*command, status=130).err
    with monkeypatch.context() as patch:  # the same command again must not cost the checkpoint
        interrupt_at_step(patch, 8)
        assert "left a checkpoint" in kimcnn(*command, status=130).err
    assert "same data and settings" in kimcnn(*command, "--resume", "--seed", 1, status=2).err
    assert f"Resuming after epoch {place}" in kimcnn(*command, "--resume").err
    assert_same_model(tmp_path / "a", tmp_path / "unbroken")
    assert not (tmp_path / "a/.checkpoints").exists()


@pytest.mark.parametrize(("num_words", "seconds"), [(100, 0.01), (100_000, 2)])
def test_a_large_checkpoint_waits_longer(tmp_path, monkeypatch, num_words, seconds):
    network = build_model(np.ones((num_words, 10)), maps=2, widths=[1])
    checkpoints = Checkpoints(tmp_path, resume=False)
    checkpoints.set_model(network)
    network.optimizer.iterations.assign(1)
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    checkpoints.follow(network, EarlyStopping(resolve(), 1, None, False), AverageWeights(1), "run")
    for now, exists in [(seconds / 10, False), (seconds * 2, True)]:
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        checkpoints.on_train_batch_begin(0)
        assert checkpoints.exists == exists


def test_a_callback_sees_the_weights_that_were_scored(vectors, tmp_path):
    texts, labels = toy.corpus(120, seed=1)
    noisy = [labels[i - 1] if i % 4 == 0 else label for i, label in enumerate(labels)]
    path = tmp_path / "best.keras"
    classifier = TextClassifier(vectors=vectors, **toy.QUICK, linear="off")
    saving = keras.callbacks.ModelCheckpoint(path, save_best_only=True)
    classifier.fit(*toy.corpus(), dev=(texts, noisy), callbacks=[saving])
    kept, saved = classifier.model_, keras.models.load_model(path)
    np.testing.assert_array_equal(kept.convolutions[0].kernel, saved.convolutions[0].kernel)


def test_a_callbacks_change_holds_and_its_batch_hook_runs_at_each_step(vectors):
    steps = []

    class Change(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            steps.append(batch)
            if len(steps) == 10:
                self.model.convolutions[0].bias.value[0].assign(5.0)

    classifier = TextClassifier(vectors=vectors, **toy.QUICK | {"epochs": 2, "learning_rate": 1e-3})
    classifier.fit(*toy.corpus(), callbacks=[Change()])
    assert steps == [*range(22)] * 2
    assert classifier.model_.convolutions[0].bias.numpy()[0] == pytest.approx(5, abs=0.05)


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
def uneven(vectors, tmp_path):
    """With 87 training rows, batches of 43 split unevenly, and the last leaves a replica none."""
    files = []
    for flag, rows, seed in [("--data", 87, 0), ("--dev", 60, 1), ("--test", 60, 2)]:
        files += [flag, toy.write_csv(tmp_path / f"{seed}.csv", *toy.corpus(rows, seed))]
    settings = [*toy.QUICK_FLAGS, "--batch-size", 43, "--learning-rate", 0.003]
    return list(map(str, [*files, "--vectors", vectors, *settings]))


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
    assert "(87 train" in kimcnn(*flags, tmp_path / "one").err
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
    flags = [
        *uneven,
        "--epochs",
        "40",
        "--patience",
        "40",
        "--tensorboard",
        str(tmp_path / "curves"),
    ]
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
