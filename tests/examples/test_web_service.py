"""The light web service answers requests, and follows the versions of its base path."""

import contextlib
import importlib.util
import shutil
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
import requests
import toy

from kimcnn_tf import KimCNNError
from kimcnn_tf.store.versions import VOCABULARY

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE_SECONDS = 120  # only a failing test waits this long

spec = importlib.util.spec_from_file_location("web_service", EXAMPLES / "web_service.py")
web_service = importlib.util.module_from_spec(spec)
spec.loader.exec_module(web_service)


def add_version(base, number, damaged=False):
    """Publish a version whose labels all begin with its number."""
    model = replace(toy.random_model(), classes=tuple(f"{number}-{name}" for name in "abc"))
    staging = toy.write_version(model, base / "staging")
    if damaged:
        with (staging / VOCABULARY).open("a") as file:
            file.write(" ")
    return staging.rename(base / str(number))


def answering_version(watcher):
    watcher.poll()
    [label] = watcher.live.classifier.predict(["a cat"])
    assert label.startswith(f"{watcher.live.folder.name}-")
    return int(watcher.live.folder.name)


def test_it_follows_the_newest_version_up_and_down(tmp_path):
    add_version(tmp_path, 9)
    watcher = web_service.VersionWatcher(tmp_path)
    add_version(tmp_path, 10)
    assert answering_version(watcher) == 10
    loaded = watcher.live
    watcher.poll()
    assert watcher.live is loaded
    shutil.rmtree(tmp_path / "10")
    assert answering_version(watcher) == 9
    shutil.rmtree(tmp_path)
    assert answering_version(watcher) == 9


def test_a_damaged_version_is_tried_again_only_when_it_changes(tmp_path, caplog):
    add_version(tmp_path, 1)
    watcher = web_service.VersionWatcher(tmp_path)
    vocabulary = add_version(tmp_path, 2, damaged=True) / VOCABULARY
    assert answering_version(watcher) == 1
    assert answering_version(watcher) == 1
    assert caplog.text.count("vocabulary.json has changed") == 1
    vocabulary.write_text(vocabulary.read_text().rstrip())
    assert answering_version(watcher) == 2


def test_it_starts_from_the_newest_version_that_loads(tmp_path):
    add_version(tmp_path, 2, damaged=True)
    with pytest.raises(KimCNNError, match="no version that loads"):
        web_service.VersionWatcher(tmp_path)
    add_version(tmp_path, 1)
    assert answering_version(web_service.VersionWatcher(tmp_path)) == 1


def test_a_version_folder_pins_the_version(tmp_path):
    watcher = web_service.VersionWatcher(add_version(tmp_path, 1))
    add_version(tmp_path, 2)
    assert answering_version(watcher) == 1


def test_the_old_version_answers_while_the_new_one_loads(tmp_path, monkeypatch):
    add_version(tmp_path, 1)
    watcher = web_service.VersionWatcher(tmp_path)
    loading = threading.Event()
    may_finish = threading.Event()
    load = web_service.TextClassifier.load

    def slow_load(folder):
        loading.set()
        may_finish.wait(PATIENCE_SECONDS)
        return load(folder)

    monkeypatch.setattr(web_service.TextClassifier, "load", slow_load)
    add_version(tmp_path, 2)
    poller = threading.Thread(target=watcher.poll)
    poller.start()
    assert loading.wait(PATIENCE_SECONDS)
    label_meanwhile = watcher.live.classifier.predict(["a cat"])[0]
    may_finish.set()
    poller.join()
    assert label_meanwhile.startswith("1-")
    assert watcher.live.folder.name == "2"


@contextlib.contextmanager
def running(*arguments, **options):
    with subprocess.Popen([sys.executable, *arguments], text=True, **options) as server:
        try:
            yield server
        finally:
            server.terminate()


@pytest.fixture
def client():
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        yield session


def wait_for_version(client, url, number):
    """Send requests, which must all succeed, until this version answers and is named."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        response = client.post(url, json=["a cat"], timeout=PATIENCE_SECONDS)
        version = response.headers["Model-Version"]
        assert response.json()[0]["label"].startswith(f"{version}-")
        if version == str(number):
            break
        assert time.monotonic() < deadline
        time.sleep(0.05)
    health = client.get(f"{url}/health", timeout=PATIENCE_SECONDS)
    assert health.json() == {"status": "ok", "version": str(number)}


def test_the_script(tmp_path, client):
    add_version(tmp_path, 1)
    script = EXAMPLES / "web_service.py"
    with running(script, tmp_path, "127.0.0.1", "0", stdout=subprocess.PIPE) as server:
        url = server.stdout.readline().strip()
        wait_for_version(client, url, 1)
        add_version(tmp_path, 2)
        wait_for_version(client, url, 2)
        bad = client.post(url, json=[7], timeout=PATIENCE_SECONDS)
    assert bad.status_code == 400
    assert "must be a string" in bad.json()["error"]


def test_a_worker_that_gunicorn_forked_follows_the_versions(tmp_path, client):
    pytest.importorskip("gunicorn")
    base = tmp_path / "model"
    add_version(base, 1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        arguments = [
            f"--bind=fd://{listener.fileno()}",
            f"--pythonpath={EXAMPLES}",
            "--no-control-socket",
            "--preload",
            f"web_service:make_app({str(base)!r})",
        ]
        with running("-m", "gunicorn", *arguments, pass_fds=[listener.fileno()]):
            wait_for_version(client, url, 1)
            add_version(base, 2)
            wait_for_version(client, url, 2)
            shutil.rmtree(base / "2")
            wait_for_version(client, url, 1)
