"""Loading the kinds of model that users name as teachers."""

import json

import numpy as np
import pytest

from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.teachers import loading, transformer
from kimcnn_tf.teachers.transformer import OutputCache

pytestmark = pytest.mark.usefixtures("without_saved_model")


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
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save(str(module / "tokenizer.json"))
    table = np.eye(4, dtype=np.float32)
    if layout == "model2vec":
        (tmp_path / "config.json").write_text('{"model_type": "model2vec"}')
        safetensors.numpy.save_file({"embeddings": table}, module / "model.safetensors")
    else:
        safetensors.numpy.save_file({"embedding.weight": table}, module / "model.safetensors")
    kind = "sentence_transformers.models.StaticEmbedding"
    modules = [{"idx": 0, "name": "0", "path": str(module.relative_to(tmp_path)), "type": kind}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))

    vectors = transformer.Transformer(f"hf:{tmp_path}").outputs(["cat", "sun sun", "</s>"])
    np.testing.assert_allclose(vectors, table[[1, 2, 0]], atol=1e-2)


WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "sun"]
KINDS = ["BertModel", "BertForSequenceClassification"]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def save_bert(folder, kind, **options):
    import torch
    import transformers

    config = transformers.BertConfig(
        vocab_size=len(WORDS),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        initializer_range=0.5,
        **options,
    )
    torch.manual_seed(0)
    getattr(transformers, kind)(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_whose_weights_do_not_all_load_is_refused(tmp_path, kind):
    import safetensors.numpy

    path = save_bert(tmp_path / "model", kind) / "model.safetensors"
    weights = safetensors.numpy.load_file(path)
    renamed = {name.replace(".query.", ".custom."): each for name, each in weights.items()}
    safetensors.numpy.save_file(renamed, path, metadata={"format": "pt"})
    with pytest.raises(KimCNNError, match="2 of its weights did not load"):
        transformer.Transformer(f"hf:{path.parent}").outputs(["a cat"])


def test_the_code_in_a_teachers_folder_is_not_run(tmp_path):
    folder = save_bert(tmp_path / "model", "BertModel")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Module: ...")
    modules = [{"idx": 0, "name": "0", "path": "", "type": "custom.Module"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(KimCNNError, match="custom code"):
        transformer.Transformer(f"hf:{folder}").outputs(["a cat"])
    assert not (tmp_path / "ran").exists()


def test_a_release_that_would_run_such_code_is_refused(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "5.4.0")
    with pytest.raises(UnavailableError, match="6 or later"):
        loading.require_teacher_extra()


@pytest.mark.parametrize("options", [{"max_position_embeddings": 12}, {"pad_token_id": None}])
def test_a_classifier_with_few_positions_or_no_padding_works(tmp_path, options):
    folder = save_bert(tmp_path / "model", "BertForSequenceClassification", **options)
    logits = transformer.Transformer(f"hf:{folder}").outputs(["a cat " * 300, "sun"])
    assert logits.shape == (2, 2)
    assert not np.allclose(logits[0], logits[1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_is_read_at_both_ends_and_not_from_an_older_cache(tmp_path, monkeypatch, kind):
    folder = save_bert(tmp_path / "model", kind)
    monkeypatch.setattr(loading, "MAX_TEACHER_TOKENS", 16)
    teacher = transformer.Transformer(f"hf:{folder}")

    filler = " a " * 100
    rows = ["cat cat cat", "cat sun cat", "sun cat cat", "cat cat sun"]
    texts = [filler.join(row.split()) for row in rows]
    OutputCache(teacher.repository.fingerprint).put(texts, [bytes(4)] * len(texts))
    plain, other_middle, other_start, other_end = teacher.outputs(texts)
    np.testing.assert_allclose(other_middle, plain, atol=1e-3)
    assert np.abs(other_start - plain).max() > 1e-2
    assert np.abs(other_end - plain).max() > 1e-2


@pytest.mark.parametrize("kind", KINDS)
def test_a_special_token_in_a_text_is_read_as_characters(tmp_path, kind):
    teacher = transformer.Transformer(f"hf:{save_bert(tmp_path / 'model', kind)}")
    special, plain = teacher.outputs(["a [SEP] cat [MASK]", "a [ sep ] cat [ mask ]"])
    np.testing.assert_allclose(special, plain, atol=1e-3)


def test_bart_reads_a_text_or_a_class_name_with_its_end_token(tmp_path):
    import transformers

    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"</s>aĠ"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BartTokenizer(vocab=vocabulary, merges=[]).save_pretrained(tmp_path)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{part}_{name}": sizes[name] for part in ("encoder", "decoder") for name in sizes}
    config = transformers.BartConfig(vocab_size=len(tokens), d_model=8, init_std=0.5, **sizes)
    transformers.BartForSequenceClassification(config).save_pretrained(tmp_path)
    model = transformer.Transformer(f"hf:{tmp_path}")
    logits = model.outputs(["a </s> a", "a"], "a </s>")
    np.testing.assert_allclose(logits, model.outputs(["a < /s> a", "a"], "a < /s>"), atol=1e-3)


def test_bfloat16_follows_the_device_that_runs_the_model(monkeypatch):
    import torch

    def dtype_on(device):
        monkeypatch.setattr("sentence_transformers.util.get_device_name", lambda: device)
        return loading._prepare_torch()[1]

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True}, raising=False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    dtypes = [dtype_on(device) for device in ("cpu", "cuda:0", "mps")]
    assert dtypes == [torch.bfloat16, torch.float32, torch.float32]
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert dtype_on("cuda:0") == torch.bfloat16


def test_a_tensorflow_that_would_crash_on_triton_is_named(monkeypatch):
    versions = {"tensorflow": "2.21.0", "triton": "3.6.0", "sentence-transformers": "6.0.0"}
    monkeypatch.setattr("importlib.metadata.version", versions.__getitem__)
    loading.require_teacher_extra()
    versions["triton"] = "3.7.1"
    with pytest.raises(UnavailableError, match="upgrade tensorflow"):
        loading.require_teacher_extra()
