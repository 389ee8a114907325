"""Choosing the source that `--vectors` names."""

import gzip
from unittest import mock

import numpy as np
import pytest
from gensim import downloader

from kimcnn_tf import Vocabulary
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.pretrained import sources

pytestmark = pytest.mark.usefixtures("without_saved_model")


def test_gensim_data_is_read_as_a_file(load, tmp_path, monkeypatch):
    path = tmp_path / "downloaded.gz"
    path.write_bytes(gzip.compress(b"1 2\na 1 2\n"))
    monkeypatch.setattr(sources, "check_reachable", lambda url: None)
    monkeypatch.setattr(downloader, "BASE_DIR", str(tmp_path))
    monkeypatch.setattr(downloader, "load", lambda name, return_path: {"x": path}[name])
    assert load("gensim:x", {"a"}).vectors["a"].tolist() == [1, 2]
    with pytest.raises(UnavailableError, match="y.gz"):
        load("gensim:y", {"a"})


def test_corpus_vectors_follow_the_seed(load):
    a, b, c = (load("corpus", {"cat"}, dimensions=8, seed=seed).vectors for seed in (1, 1, 2))
    np.testing.assert_array_equal(a["cat"], b["cat"])
    assert not np.allclose(a["cat"], c["cat"])


def test_no_source_is_ever_replaced(load, tmp_path):
    with pytest.raises(UnavailableError, match="pass hf:FOLDER.*--vectors corpus"):
        load(f"hf:{tmp_path}", {"cat"})
    for source in (f"hf:{tmp_path}", None):
        default = mock.patch("kimcnn_tf.pretrained.pieces.DEFAULT_VECTORS", f"hf:{tmp_path}")
        with default, pytest.raises(UnavailableError, match="--vectors corpus"):
            Vocabulary(["a cat"], source)
    with pytest.raises(KimCNNError, match="there is no file"):
        load(tmp_path / "missing.bin", {"cat"})


def test_vectors_that_match_no_word_are_refused(kimcnn, data, tmp_path):
    (tmp_path / "v").write_text("zebra 1 2\nyak 3 4\n")
    printed = kimcnn(
        "train", "--data", data, "--vectors", tmp_path / "v", "--out", tmp_path, status=2
    )
    assert "no vector for any word" in printed.err
