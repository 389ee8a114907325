"""A reader that goes away stops a command that only prints, and none that has work to save."""

import os
import subprocess
import sys

import pytest

from kimcnn_tf.cli import main

pytestmark = pytest.mark.usefixtures("without_saved_model")

COMMAND = [sys.executable, "-m", "kimcnn_tf"]


@pytest.fixture
def broken_pipe():
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "w", buffering=1) as pipe:
        yield pipe


def test_train_saves_its_model_unread(quick, broken_pipe, tmp_path):
    command = [*COMMAND, "train", *quick, "--folds", "2", "--out", tmp_path]
    assert subprocess.run(command, stdout=broken_pipe, stderr=broken_pipe).returncode == 0
    assert (tmp_path / "1/metadata.json").is_file()


def test_tune_saves_its_model_unread(quick, broken_pipe, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", broken_pipe)
    arguments = ["tune", *quick, "--minutes", 0.001, "--out", tmp_path]
    assert main.main(list(map(str, arguments))) == 0
    assert (tmp_path / "1/metadata.json").is_file()


def test_export_needs_no_streams_at_all(saved, tmp_path):
    command = ["sh", "-c", '"$@" >&- 2>&-', "sh", *COMMAND, "export", saved, "--out", tmp_path]
    assert subprocess.run(command).returncode == 0
    assert (tmp_path / "1/metadata.json").is_file()


def test_an_unread_error_keeps_its_status(broken_pipe):
    command = [*COMMAND, "train", "--epochs", "0"]
    assert subprocess.run(command, stdout=broken_pipe, stderr=broken_pipe).returncode == 2


def test_predict_stops_quietly_before_its_input_ends(saved, broken_pipe):
    command = [*COMMAND, "predict", saved, "--input", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": broken_pipe, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        with pytest.raises(BrokenPipeError):
            for _ in range(10_000):
                process.stdin.write(b"a cat\n" * 500)
        assert (process.wait(), process.stderr.read()) == (0, b"")
