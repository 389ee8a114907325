"""A web service on the light install: python examples/web_service.py MODEL [HOST [PORT]]

curl localhost:8000 -d '["a gorgeous, witty movie"]'
curl localhost:8000/health

It serves the newest version under MODEL that loads, and looks for changes every second.
`make_app` gives a WSGI application, so gunicorn can run it too.
"""

import json
import logging
import os
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from wsgiref.simple_server import make_server

from kimcnn_tf import KimCNNError, TextClassifier

MAX_BYTES = 1_000_000  # of a request's body, which is held in memory
POLL_SECONDS = 1.0  # as in TF Serving

logger = logging.getLogger("web_service")


class LiveVersion(NamedTuple):
    """The version that answers requests."""

    folder: Path
    classifier: TextClassifier


def version_folders(model):
    """Return a base path's versions, newest first, or else `model` itself as the only one."""
    numbered = [path for path in model.glob("*") if path.name.isdecimal()]
    return sorted(numbered, key=lambda path: int(path.name), reverse=True) or [model]


def fingerprint(folder):
    """Return a value that changes whenever a file in the folder does."""
    stats = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
    # Unlike mtime, ctime moves when permissions change, and when a copy keeps the original's date.
    return {path: (stat.st_size, stat.st_ctime_ns) for path, stat in stats.items()}


class VersionWatcher:
    """Keeps the newest version that loads in `live`.

    A version loads beside the old one and replaces it in one assignment, so requests take no lock.

    Raises:
        KimCNNError: No version loads.
    """

    def __init__(self, model):
        self.model = Path(model)
        self.live = None
        self._tried = {}  # the fingerprint of the live folder, and of each that failed to load
        self._polling = threading.Lock()
        self.poll()
        if self.live is None:
            raise KimCNNError(f"{model} holds no version that loads. The log gives the reasons.")

    def poll(self):
        """Switch to the newest version that loads. If none does, keep the live one."""
        for folder in version_folders(self.model):
            self._load_if_changed(folder)
            if self.live and self.live.folder == folder:
                return

    def start(self):
        """Poll in the background, in this process and in each one that is forked from it."""
        # A fork waits for a load to end, or the child would inherit locks that nobody releases.
        os.register_at_fork(
            before=self._polling.acquire,
            after_in_parent=self._polling.release,
            after_in_child=self._resume_in_child,
        )
        self._start_thread()

    def _load_if_changed(self, folder):
        """Make a version the live one, unless it is damaged or was tried as it is now."""
        try:
            files = fingerprint(folder)
            if self._tried.get(folder) == files:
                return
            self._tried[folder] = files
            classifier = TextClassifier.load(folder)
        except Exception as error:  # whatever is wrong with it, the live version still works
            logger.warning("Skipped %s: %s", folder, error)
            return
        if self.live and self.live.folder != folder:
            del self._tried[self.live.folder]  # so that a roll-back loads it again
        self.live = LiveVersion(folder=folder, classifier=classifier)
        logger.info("Serving %s", folder)

    def _resume_in_child(self):
        self._polling.release()
        self._start_thread()  # threads do not survive a fork

    def _start_thread(self):
        threading.Thread(target=self._poll_forever, daemon=True).start()

    def _poll_forever(self):
        while True:
            time.sleep(POLL_SECONDS)
            with self._polling:
                try:
                    self.poll()
                except OSError as error:  # a network drive may come back
                    logger.warning("Cannot list %s: %s", self.model, error)


def answer(request, live):
    """Return the status and the JSON value that answer a WSGI request."""
    if request.get("PATH_INFO") == "/health":
        return "200 OK", {"status": "ok", "version": live.folder.name}
    try:
        size = int(request.get("CONTENT_LENGTH") or 0)
        if not 0 < size <= MAX_BYTES:
            raise ValueError(f"POST a JSON list of texts, of at most {MAX_BYTES:,} bytes.")
        texts = json.loads(request["wsgi.input"].read(size))
        return "200 OK", live.classifier.classify(texts)
    except (ValueError, RecursionError) as error:  # KimCNNError is a ValueError
        return "400 Bad Request", {"error": str(error)}


def make_app(model):
    """Return a WSGI application for a base path, or for one version folder."""
    logging.basicConfig(format="%(asctime)s [%(process)d] %(message)s")
    logger.setLevel(logging.INFO)
    watcher = VersionWatcher(model)
    watcher.start()

    def app(request, start_response):
        live = watcher.live  # read once, so that the header names the version that answered
        status, body = answer(request, live)
        headers = [("Content-Type", "application/json"), ("Model-Version", quote(live.folder.name))]
        start_response(status, headers)
        return [json.dumps(body).encode()]

    return app


def serve(model, host="127.0.0.1", port=8000):
    """Print the service's address, and answer requests until the process is stopped."""
    with make_server(host, int(port), make_app(model)) as server:
        print(f"http://{host}:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    serve(*sys.argv[1:])
