"""Word vectors from a transformer's embedding table."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from kimcnn_tf import Vocabulary
from kimcnn_tf.config import DEFAULT_VECTORS, MULTILINGUAL_VECTORS, PINNED_REVISIONS
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.text.tokenizer import Tokenizer

pytestmark = pytest.mark.usefixtures("without_saved_model")

TABLE = np.random.default_rng(0).normal(size=(7, 5)).astype("float32")
SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def test_hub_vectors_carry_meaning(load):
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


def local_model(folder, tensor, sharded=False, words=("[UNK]", "cat", "dog", "sun")):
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
def test_a_local_model_under_the_home_folder(load, tmp_path, monkeypatch, tensor, sharded):
    monkeypatch.setenv("HOME", str(tmp_path))
    local_model(tmp_path / "m", tensor, sharded)
    found = load("hf:~/m", {"cat", "dog", "sun"})
    np.testing.assert_allclose(found.vectors["cat"], found.vectors["dog"])
    assert not np.allclose(found.vectors["cat"], found.vectors["sun"]) and found.revision
    monkeypatch.setattr(
        "kimcnn_tf.pretrained.embedding_table._read_table", lambda _: pytest.fail("not cached")
    )
    assert load("hf:~/m", {"cat"}).revision == found.revision
    (tmp_path / "m/tokenizer.json").unlink()
    with pytest.raises(KimCNNError, match="has no tokenizer.json"):
        load("hf:~/m", {"cat"})


def test_a_token_finds_the_whole_word_that_it_normalizes(load, tmp_path):
    local_model(tmp_path / "m", "embeddings", words=["[UNK]", "light", "ışık", "sun"])
    spell = Tokenizer.new("unicode", 100).spell
    found = load(f"hf:{tmp_path / 'm'}", {"light", spell("IŞIK")}, spell=spell)
    np.testing.assert_allclose(found.vectors["işik"], found.vectors["light"])


def test_the_default_is_pinned(load, hub):
    found = load(DEFAULT_VECTORS, {"cat"}, dimensions=512)
    assert found.revision == PINNED_REVISIONS[DEFAULT_VECTORS]


def test_the_multilingual_pieces_spell_korean_and_hindi(hub):
    text = "배송이 너무 늦어요 환불해주세요 वैज्ञानिकों ने पार्सल नहीं भेजा"
    vocabulary = Vocabulary([text], max_words=300)
    assert vocabulary._default_source == MULTILINGUAL_VECTORS
    read = [vocabulary.words[i] for i in vocabulary.encode([text])[0]]
    assert {"배송", "환불", "वैज्ञानिक"} <= set(read) and len(read) < 20
    assert "".join(read) == text.replace(" ", "")
