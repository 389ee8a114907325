"""The number of threads, and the chunks that they share."""

import os

import numpy as np
import pytest
import toy

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.runtime import predictor
from kimcnn_tf.runtime.predictor import Predictor


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"pod/cpu.max": "300000 100000\n", "pod/job/cpu.max": "max 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
    ],
)
def test_the_threads_follow_the_affinity_and_the_quota(files, expected, tmp_path, monkeypatch):
    for name, content in (files | {"own": "0::/pod/job\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(predictor, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(predictor, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.delenv("KIMCNN_NUM_THREADS", raising=False)
    assert predictor.num_threads() == expected
    monkeypatch.setenv("KIMCNN_NUM_THREADS", "12")
    assert predictor.num_threads() == 12


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5"])
def test_a_bad_number_of_threads_is_refused(value, monkeypatch):
    monkeypatch.setenv("KIMCNN_NUM_THREADS", value)
    with pytest.raises(KimCNNError, match="KIMCNN_NUM_THREADS must be"):
        predictor.num_threads()


@pytest.mark.parametrize("num_threads", ["1", "3"])
def test_a_buffer_scores_as_its_texts_do(num_threads, monkeypatch):
    monkeypatch.setenv("KIMCNN_NUM_THREADS", num_threads)
    shared = Predictor(toy.random_model(linear=True))
    texts = [*toy.corpus(1200)[0], "", "cat " * 60_000, "naïve", ""]
    encoded = [text.encode() for text in texts]
    data = np.frombuffer(b"".join(encoded), np.uint8)
    offsets = np.cumsum([0, *map(len, encoded)])
    expected = shared.probabilities(texts)
    for start in 0, 1201, len(texts):
        scores = shared.probabilities_utf8(data, offsets[start:])
        np.testing.assert_array_equal(scores, expected[start:])
