"""Reading files of word vectors."""

import numpy as np
import pytest
from gensim.models import KeyedVectors

from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.pretrained import vector_files

pytestmark = pytest.mark.usefixtures("without_saved_model")

WORDS = ["the", "Paris", "Good", "good", "été", "7", "rare"]
TABLE = np.random.default_rng(0).normal(size=(7, 5)).astype("float32")
TABLE[0, 0] = np.frombuffer(b"\n \n?", "<f4")[0]  # bytes that look like separators


@pytest.fixture
def keyed():
    vectors = KeyedVectors(5)
    vectors.add_vectors(WORDS, TABLE)
    return vectors


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("options", [{"binary": True}, {}, {"write_header": False}])
def test_files_that_gensim_writes(load, tmp_path, monkeypatch, keyed, options, suffix):
    monkeypatch.setattr(vector_files, "READ_BYTES", 100)  # so that rows straddle blocks
    keyed.save_word2vec_format(str(tmp_path / f"v{suffix}"), **options)
    found = load(tmp_path / f"v{suffix}", {"paris", "good", "été", "7", "no"}, reserve_words=1)
    assert list(found.vectors) == ["the", "paris", "good", "été", "7"]
    assert found.frequent == ["the"]
    np.testing.assert_allclose(list(found.vectors.values()), TABLE[[0, 1, 3, 4, 5]], rtol=1e-6)


def test_text_as_other_tools_write_it(load, tmp_path):
    (tmp_path / "v").write_bytes(b"\xef\xbb\xbfa 1 2 \r\n\r\n. . . 3 4\r\nb\t5\t6\r\na 0 0")
    found = load(tmp_path / "v", {"a", "b"}).vectors
    assert {k: v.tolist() for k, v in found.items()} == {"a": [1, 2], ". . .": [3, 4], "b": [5, 6]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "first line"),
        (b"text,label\nhello,1\n", "first line"),
        (b"a 1 2 3\nb 1\n", "row 2 has 1 numbers"),
        (b"a 1 2\nb 1 2 3\n", "row 2 has 3 numbers"),
        (b"a 1 nan\n", "must be finite"),
        (b"3 2\na 1 2\n", "promises 3 words and it holds 1"),
        (b"2 2\na " + bytes(8) + b"b " + bytes(5), "middle of a row"),
    ],
)
def test_damaged_files(load, tmp_path, content, message):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(KimCNNError, match=message):
        load(tmp_path / "v", {"a", "b"})


def test_a_pickle_is_opened_only_on_request(load, tmp_path, keyed):
    keyed.save(str(tmp_path / "v.kv"))
    with pytest.raises(KimCNNError, match="pickle:PATH"):
        load(tmp_path / "v.kv", {"rare"})
    np.testing.assert_array_equal(
        load(f"pickle:{tmp_path}/v.kv", {"rare"}).vectors["rare"], TABLE[6]
    )
