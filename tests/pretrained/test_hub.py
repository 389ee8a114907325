"""A model's files come from the hub's own client."""

import http.server
import re
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError

from kimcnn_tf.config import MULTILINGUAL_VECTORS, PINNED_REVISIONS
from kimcnn_tf.errors import UnavailableError
from kimcnn_tf.pretrained.downloads import Repository

pytestmark = pytest.mark.usefixtures("without_saved_model")

SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def test_a_cached_config_is_not_taken_for_the_whole_model(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    huggingface_hub.hf_hub_download(SMALL_MODEL, "config.json")  # as AutoConfig does
    (snapshot,) = tmp_path.glob("*/snapshots/*")
    partial = Repository(folder=snapshot, name=SMALL_MODEL).fingerprint

    repository = Repository.open(f"hf:{SMALL_MODEL}")
    assert repository.folder == snapshot
    assert repository.has("tokenizer.json") and repository.has("1_Pooling/config.json")
    assert repository.fingerprint != partial  # so nothing that was cached before is read again


def test_a_gated_model_is_named_as_the_cause(monkeypatch):
    def refuse(*_, **__):
        raise GatedRepoError("401", response=SimpleNamespace(headers={}, request=None))

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(UnavailableError, match="some/model is a gated model.*auth login"):
        Repository.open("hf:some/model")


def test_a_hub_that_is_down_stops_the_run(kimcnn, data, tmp_path, monkeypatch):
    class Down(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries
    with http.server.HTTPServer(("127.0.0.1", 0), Down) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
        printed = kimcnn("train", "--data", data, "--out", tmp_path, status=2)
        server.shutdown()
    assert re.search("error: .*roberta-base.*HTTP 503.*--vectors corpus", printed.err)
    assert not (tmp_path / "1").exists()


def test_every_model_that_the_project_names_is_pinned():
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *(root / "docs").rglob("*.md")]
    for part in ("kimcnn_tf", "tests", "benchmarks", "examples"):
        pages += (root / part).rglob("*.py")
    text = "\n".join(page.read_text() for page in pages)
    named = set(re.findall(r"hf:(?!some/)[\w-]+/[\w.-]*\w", text))
    assert {f"hf:{SMALL_MODEL}", MULTILINGUAL_VECTORS} <= named <= set(PINNED_REVISIONS)
