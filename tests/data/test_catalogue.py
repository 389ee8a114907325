import hashlib
import http.server
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow_datasets as tfds

from kimcnn_tf.data import catalogue
from kimcnn_tf.data.catalogue import _phrases, load_dataset, load_sample
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.pretrained.downloads import PinnedFile, fetch

pytestmark = pytest.mark.usefixtures("without_saved_model")

BODY = b"0 a text\n" * 100
SHA256 = hashlib.sha256(BODY).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404 if self.path == "/missing" else 200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write({"/broken": BODY[:50], "/other": BODY[::-1]}.get(self.path, BODY))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("KIMCNN_NO_DOWNLOAD", "0")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_download_is_cached(server):
    assert fetch(PinnedFile("a/b", f"{server}/good", SHA256)).read_bytes() == BODY
    assert fetch(PinnedFile("a/b", f"{server}/missing", SHA256)).read_bytes() == BODY


@pytest.mark.parametrize("path", ["broken", "other", "missing"])
def test_a_failed_download_leaves_nothing(server, tmp_path, path):
    with pytest.raises(UnavailableError, match="as a/b in a folder, and set KIMCNN_DATA_DIR"):
        fetch(PinnedFile("a/b", f"{server}/{path}", SHA256))
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_downloads_can_be_forbidden(server, monkeypatch):
    monkeypatch.setenv("KIMCNN_NO_DOWNLOAD", "1")
    with pytest.raises(UnavailableError, match="KIMCNN_NO_DOWNLOAD"):
        fetch(PinnedFile("a", f"{server}/good", SHA256))


def test_the_data_folder_comes_first_and_is_checked(server, tmp_path, monkeypatch):
    monkeypatch.setenv("KIMCNN_DATA_DIR", str(tmp_path))
    (tmp_path / "a").write_bytes(BODY)
    assert fetch(PinnedFile("a", f"{server}/good", SHA256)) == tmp_path / "a"
    (tmp_path / "a").write_bytes(b"edited")
    with pytest.raises(KimCNNError, match="not the published file"):
        fetch(PinnedFile("a", f"{server}/good", SHA256))


def test_two_runs_can_prepare_a_set_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("KIMCNN_DATA_DIR", str(tmp_path))
    monkeypatch.setitem(catalogue._SHA256, "custrev.all", SHA256)
    (tmp_path / "custrev.all").write_bytes(BODY)
    with ThreadPoolExecutor(2) as pool:
        assert [len(splits.train) for splits in pool.map(load_dataset, ["cr", "cr"])] == [100, 100]


def test_a_tree_gives_its_phrases_and_then_its_sentence():
    phrases = list(_phrases("(3 (2 It) (4 (2 -LRB-) (4 works)))"))
    assert phrases == [("It", 2), ("(", 2), ("works", 4), ("( works", 4), ("It ( works", 3)]


@pytest.mark.parametrize(
    ("name", "sizes", "classes"),
    [
        ("mr", (10_662, 0, 0), 2),
        ("subj", (10_000, 0, 0), 2),
        ("cr", (3_775, 0, 0), 2),
        ("mpqa", (10_606, 0, 0), 2),
        ("trec", (5_452, 0, 500), 6),
        ("sst1", (pytest.approx(159_000, 0.01), 1_101, 2_210), 5),
        ("sst2", (pytest.approx(77_600, 0.01), 872, 1_821), 2),
    ],
)
def test_the_papers_sets(real_data, name, sizes, classes):
    splits = load_dataset(name)
    assert tuple(len(part or ()) for part in (splits.train, splits.dev, splits.test)) == sizes
    assert len(set(splits.train.labels)) == classes


def test_rows_keep_the_order_of_their_file(real_data):
    lines = (real_data / "TREC.test.all").read_bytes().splitlines()
    assert list(load_dataset("trec").test.texts) == [line[2:].strip() for line in lines]


def test_the_sample():
    assert Counter(load_sample().train.labels) == {"negative": 100, "positive": 100}


class ToyReviews(tfds.core.GeneratorBasedBuilder):
    """Like GLUE: no supervised keys, and a test split with hidden labels."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"sentence": tfds.features.Text(), "y": tfds.features.ClassLabel(names="ab")}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _):
        labels = {"train": [0, 1, 1], "validation": [0], "test": [-1, -1]}
        return {split: self._generate_examples(ys) for split, ys in labels.items()}

    def _generate_examples(self, ys):
        return enumerate({"sentence": f"text {y}", "y": y} for y in ys)


def test_a_catalogue_set_never_scores_hidden_labels(monkeypatch):
    with pytest.raises(UnavailableError, match=r"load\('toy_reviews'"):
        load_dataset("tfds:toy_reviews")
    monkeypatch.setenv("KIMCNN_NO_DOWNLOAD", "0")
    splits = load_dataset("tfds:toy_reviews")
    pairs = sorted(zip(splits.train.texts, splits.train.labels, strict=True))
    assert pairs == [(b"text 0", "a"), (b"text 1", "b"), (b"text 1", "b")]
    assert (len(splits.dev), splits.test) == (1, None)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("imdb", "dataset must be one of"),
        ("tfds:no_such_set", "has no data set"),
        ("tfds:glue/mrpc", "needs one text and one class label"),
        ("tfds:glue/sst2", r"load\('glue/sst2'"),
        ("tfds:trec", r"load\('trec'"),
        ("tfds:imdb_reviews", r"load\('imdb_reviews'"),
    ],
)
def test_names(name, message):
    with pytest.raises(KimCNNError, match=message):
        load_dataset(name)
