"""When the machine or the network fails, the user gets one message and loses nothing."""

import resource
import signal
import socket
import subprocess
import sys

import pytest
import tensorflow as tf
import toy

from kimcnn_tf.cli import main
from kimcnn_tf.errors import UnavailableError
from kimcnn_tf.pretrained import downloads
from kimcnn_tf.training import train


def test_a_failed_write_names_its_path_and_leaves_nothing(saved, tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    command = [sys.executable, "-m", "kimcnn_tf", "export", saved, "--out", tmp_path]
    result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.count("\n") == 1, result.stderr
    assert str(tmp_path) in result.stderr and not list(tmp_path.iterdir())


def test_running_out_of_memory_gives_advice(kimcnn, quick, tmp_path, monkeypatch):
    def fail(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM in [[{{node MatMul}}]]")

    monkeypatch.setattr(train, "fit", fail)
    printed = kimcnn("train", *quick, "--out", tmp_path, status=2).err
    assert "--max-words" in printed and "MatMul" not in printed


def test_ctrl_c_is_caught_before_any_library_loads(kimcnn, monkeypatch):
    modules = toy.python("-c", "import sys, kimcnn_tf.cli.main; print(*sys.modules)").stdout
    assert not {"numpy", "argparse"} & set(modules.split())
    monkeypatch.setattr(main, "_dispatch", lambda _: signal.raise_signal(signal.SIGINT))
    assert kimcnn("train", status=130).err.strip() == "Interrupted."


def test_ctrl_c_under_folds_does_not_advise_resuming(kimcnn, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "refit", lambda *_: signal.raise_signal(signal.SIGINT))
    assert (
        "--resume" not in kimcnn("train", *quick, "--folds", 2, "--out", tmp_path, status=130).err
    )


def test_escape_codes_never_reach_the_terminal(kimcnn, quick, tmp_path, monkeypatch):
    rows = toy.corpus(cues={"\x1b[2Ja": ["cat"], "b\x9b1m": ["sun"]})
    data = toy.write_csv(tmp_path / "\x1b[31m.csv", *rows)
    printed = kimcnn("train", *quick[2:], "--data", data, "--out", tmp_path / "\x1b[0m")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printed = [*printed, *kimcnn("predict", tmp_path / "\x1b[0m", "--input", data, "--csv")]
    assert "[2Ja" in printed[1] and "[2Ja" in printed[2]
    assert not {"\x1b", "\x9b"} & set("".join(printed))


def test_a_silent_host_is_given_up(monkeypatch, caplog):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", downloads.TIMEOUT_SECONDS / 60)
    monkeypatch.setenv("KIMCNN_NO_DOWNLOAD", "0")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    caplog.set_level("INFO")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/a"
        with pytest.raises(UnavailableError, match="Timeout"):
            downloads.fetch(downloads.PinnedFile("a", url, "0" * 64))
    assert f"Downloading {url}" in caplog.text


def test_a_script_sees_none_of_tensorflows_log(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    script = (
        "from kimcnn_tf import TextClassifier as T\n"
        "rows = [f'{i % 2} a {i}' for i in range(200)], [0, 1] * 100\n"
        "T('rand', epochs=1, maps=2).fit(*rows)  # with its folds, enough to warn of retracing"
    )
    assert toy.python("-c", script).stderr == ""
