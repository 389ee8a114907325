import gzip
import json

import numpy as np
import pytest
import safetensors.numpy
import tokenizers
import toy
from gensim import downloader
from gensim.models import KeyedVectors

from kimcnn_tf.config import DEFAULT_VECTORS, MULTILINGUAL_VECTORS, PINNED_REVISIONS, Settings
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.vectors import files, sources
from kimcnn_tf.vectors.matrix import embedding_matrix
from kimcnn_tf.vectors.request import VectorRequest
from kimcnn_tf.vectors.sources import Corpus, Pretrained, load_vectors

WORDS = ["the", "Paris", "Good", "good", "été", "7", "rare"]
TABLE = np.random.default_rng(0).normal(size=(7, 5)).astype("float32")
TABLE[0, 0] = np.frombuffer(b"\n \n?", "<f4")[0]  # bytes that look like separators
SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def load(source, words, reserve_words=30_000, dimensions=300, seed=0):
    sentences = [text.split() for text in toy.corpus()[0]]
    wanted = VectorRequest(words, reserve_words, dimensions, str.lower)
    return load_vectors(source and str(source), wanted, Corpus(lambda: sentences, 1, 1000, seed))


@pytest.fixture
def keyed():
    vectors = KeyedVectors(5)
    vectors.add_vectors(WORDS, TABLE)
    return vectors


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("options", [{"binary": True}, {}, {"write_header": False}])
def test_files_that_gensim_writes(tmp_path, monkeypatch, keyed, options, suffix):
    monkeypatch.setattr(files, "BLOCK", 100)  # so that rows straddle blocks
    keyed.save_word2vec_format(str(tmp_path / f"v{suffix}"), **options)
    found = load(tmp_path / f"v{suffix}", {"paris", "good", "été", "7", "no"}, reserve_words=1)
    assert list(found.vectors) == ["the", "paris", "good", "été", "7"]
    assert found.frequent == ["the"]
    np.testing.assert_allclose(list(found.vectors.values()), TABLE[[0, 1, 3, 4, 5]], rtol=1e-6)


def test_text_as_other_tools_write_it(tmp_path):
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
def test_damaged_files(tmp_path, content, message):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(KimCNNError, match=message):
        load(tmp_path / "v", {"a", "b"})


def test_a_pickle_is_opened_only_on_request(tmp_path, keyed):
    keyed.save(str(tmp_path / "v.kv"))
    with pytest.raises(KimCNNError, match="pickle:PATH"):
        load(tmp_path / "v.kv", {"rare"})
    np.testing.assert_array_equal(
        load(f"pickle:{tmp_path}/v.kv", {"rare"}).vectors["rare"], TABLE[6]
    )


def test_gensim_data_is_read_as_a_file(tmp_path, monkeypatch):
    path = tmp_path / "downloaded.gz"
    path.write_bytes(gzip.compress(b"1 2\na 1 2\n"))
    monkeypatch.setattr(sources, "check_reachable", lambda url: None)
    monkeypatch.setattr(downloader, "BASE_DIR", str(tmp_path))
    monkeypatch.setattr(downloader, "load", lambda name, return_path: {"x": path}[name])
    assert load("gensim:x", {"a"}).vectors["a"].tolist() == [1, 2]
    with pytest.raises(UnavailableError, match="y.gz"):
        load("gensim:y", {"a"})


def test_corpus_vectors_follow_the_seed():
    a, b, c = (load("corpus", {"cat"}, dimensions=8, seed=seed).vectors for seed in (1, 1, 2))
    np.testing.assert_array_equal(a["cat"], b["cat"])
    assert not np.allclose(a["cat"], c["cat"])


def test_only_the_default_is_ever_replaced(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(sources, "DEFAULT_VECTORS", f"hf:{tmp_path}")
    assert load(None, {"cat"}, dimensions=8).source == "corpus"
    assert "instead (corpus)" in caplog.text
    with pytest.raises(UnavailableError, match="pass hf:FOLDER"):
        load(f"hf:{tmp_path}", {"cat"})
    with pytest.raises(KimCNNError, match="there is no file"):
        load(tmp_path / "missing.bin", {"cat"})


def test_hub_vectors_carry_meaning():
    try:
        found = load(f"hf:{SMALL_MODEL}", {"great", "excellent", "table", "unfunny", "ܐܒ"})
    except UnavailableError:
        pytest.skip("needs the model hub")
    great, excellent, table = (found.vectors[word] for word in ("great", "excellent", "table"))
    assert great.shape == (300,)
    assert great @ excellent > 3 * abs(great @ table)
    assert "unfunny" in found.vectors and "unfunny" not in found.frequent
    assert "ܐܒ" not in found.vectors
    assert "house" in found.frequent


@pytest.mark.parametrize(("rule", "std"), [("matched", 2), ("uniform", 0.144), ("zeros", 0)])
def test_words_without_a_vector(rule, std):
    known = Pretrained("x", {"a": np.tile([2.0, -2.0], 2000)}, [])
    matrix = embedding_matrix(
        ["pad", "unknown", "a", "b"], known, 300, Settings(missing_vectors=rule)
    )
    assert matrix.std(axis=1) == pytest.approx([0, 0, 2, std], rel=0.05)


def local_model(folder, tensor, sharded=False):
    words = ["[UNK]", "cat", "dog", "sun"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordPiece(dict(zip(words, range(4), strict=True)))
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    name = "part-2.safetensors" if sharded else "model.safetensors"
    safetensors.numpy.save_file({tensor: TABLE[[1, 2, 2, 3]]}, folder / name)
    if sharded:
        shards = {"weight_map": {"other": "part-1.safetensors", tensor: name}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(shards))


@pytest.mark.parametrize(
    ("tensor", "sharded"), [("model.embeddings.tok_embeddings.weight", True), ("embeddings", False)]
)
def test_a_local_model_under_the_home_folder(tmp_path, monkeypatch, tensor, sharded):
    monkeypatch.setenv("HOME", str(tmp_path))
    local_model(tmp_path / "m", tensor, sharded)
    found = load("hf:~/m", {"cat", "dog", "sun"})
    np.testing.assert_allclose(found.vectors["cat"], found.vectors["dog"])
    assert not np.allclose(found.vectors["cat"], found.vectors["sun"]) and found.revision
    monkeypatch.setattr("kimcnn_tf.vectors.hub._read_table", lambda _: pytest.fail("not cached"))
    assert load("hf:~/m", {"cat"}).revision == found.revision
    (tmp_path / "m/tokenizer.json").unlink()
    with pytest.raises(KimCNNError, match="has no tokenizer.json"):
        load("hf:~/m", {"cat"})


def test_the_default_is_pinned(hub):
    assert load(None, {"cat"}, dimensions=512).revision == PINNED_REVISIONS[DEFAULT_VECTORS]


def test_multilingual_vectors_know_korean_and_hindi(hub):
    tokenizer = Tokenizer.new("unicode", 100)
    (words,) = tokenizer.split(["배송이 너무 늦어요 환불해주세요 मेरा पार्सल अभी तक नहीं आया"])
    found = load(MULTILINGUAL_VECTORS, set(words))
    assert set(words) <= set(found.vectors)
    assert sum(len(word) == 1 for word in found.frequent) < 200


def test_vectors_that_match_no_word_are_refused(kimcnn, data, tmp_path):
    (tmp_path / "v").write_text("zebra 1 2\nyak 3 4\n")
    printed = kimcnn(
        "train", "--data", data, "--vectors", tmp_path / "v", "--out", tmp_path, status=2
    )
    assert "no vector for any word" in printed.err
