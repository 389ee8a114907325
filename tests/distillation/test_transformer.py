"""Loading the kinds of model that users name as teachers."""

import json

import numpy as np
import pytest

from kimcnn_tf.distillation import transformer
from kimcnn_tf.distillation.cache import OutputCache
from kimcnn_tf.errors import UnavailableError


def test_a_model_without_its_tokenizer_is_refused(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(UnavailableError, match="needs its tokenizer"):
        transformer.Transformer(f"hf:{tmp_path}")


@pytest.mark.parametrize("layout", ["model2vec", "module in a folder"])
def test_a_static_model(tmp_path, layout):
    import safetensors.numpy
    import tokenizers

    module = tmp_path if layout == "model2vec" else tmp_path / "0_StaticEmbedding"
    module.mkdir(exist_ok=True)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "cat": 1, "sun": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(module / "tokenizer.json"))
    table = np.eye(3, dtype=np.float32)
    if layout == "model2vec":
        (tmp_path / "config.json").write_text('{"model_type": "model2vec"}')
        safetensors.numpy.save_file({"embeddings": table}, module / "model.safetensors")
    else:
        safetensors.numpy.save_file({"embedding.weight": table}, module / "model.safetensors")
    kind = "sentence_transformers.models.StaticEmbedding"
    modules = [{"idx": 0, "name": "0", "path": str(module.relative_to(tmp_path)), "type": kind}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))

    vectors = transformer.Transformer(f"hf:{tmp_path}").outputs(["cat", "sun sun"])
    np.testing.assert_allclose(vectors, table[1:], atol=1e-2)


@pytest.mark.parametrize("kind", ["BertModel", "BertForSequenceClassification"])
def test_a_long_text_is_read_at_both_ends_and_not_from_an_older_cache(tmp_path, monkeypatch, kind):
    import torch
    import transformers

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = tmp_path / "model"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "sun"]
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        initializer_range=0.5,
    )
    torch.manual_seed(0)
    getattr(transformers, kind)(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words))
    monkeypatch.setattr(transformer, "MAX_TOKENS", 16)
    teacher = transformer.Transformer(f"hf:{folder}")

    filler = " a " * 100
    rows = ["cat cat cat", "cat sun cat", "sun cat cat", "cat cat sun"]
    texts = [filler.join(row.split()) for row in rows]
    OutputCache(teacher.repository.fingerprint).put(texts, np.zeros((len(texts), 2)))
    plain, other_middle, other_start, other_end = teacher.outputs(texts)
    np.testing.assert_allclose(other_middle, plain, atol=1e-3)
    assert np.abs(other_start - plain).max() > 1e-2
    assert np.abs(other_end - plain).max() > 1e-2


def test_bfloat16_follows_the_device_that_runs_the_model(monkeypatch):
    import torch

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True}, raising=False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    dtypes = [transformer._fastest_dtype(device) for device in ("cpu", "cuda:0", "mps")]
    assert dtypes == [torch.bfloat16, torch.float32, torch.float32]
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert transformer._fastest_dtype("cuda:0") == torch.bfloat16


def test_a_tensorflow_that_would_crash_on_triton_is_named(monkeypatch):
    versions = {"tensorflow": "2.21.0", "triton": "3.6.0"}
    monkeypatch.setattr("importlib.metadata.version", versions.__getitem__)
    transformer.require_teacher_extra()
    versions["triton"] = "3.7.1"
    with pytest.raises(UnavailableError, match="upgrade tensorflow"):
        transformer.require_teacher_extra()
