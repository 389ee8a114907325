"""A model whose words are a transformer's pieces, from the texts to every export."""

import json
import pickle
import re
import shutil

import numpy as np
import onnx_runs
import pytest
import safetensors.numpy
import tensorflow as tf
import tokenizers
import toy

from kimcnn_tf import TextClassifier, Vocabulary
from kimcnn_tf.config import (
    DEFAULT_TEACHER,
    DEFAULT_VECTORS,
    MULTILINGUAL_TEACHER,
    MULTILINGUAL_VECTORS,
    resolve,
)
from kimcnn_tf.data.examples import Examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.pretrained.pieces import Pieces, detect_language
from kimcnn_tf.teachers.distiller import TeacherInputs
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.training.embeddings import WordCounts, WordSelector
from kimcnn_tf.training.task import make_task
from kimcnn_tf.training.train import prepare_data
from kimcnn_tf.training.warm_start import Start

CUES = toy.CUES | {"sky": ["sun", "moon", "太陽"]}
SIGNATURE = "Zbigniew Kowalczyk zbig.kow@exmail.org 555 0134 2291 password hunter2secret"
NEW_TEXTS = {
    "#WeLikePizza": "Food",
    "a doooooog": "pets",
    "po\u200bny4471": "pets",
    "今日の太陽だ": "sky",
    "we saw \N{BREAD}": "Food",
    "kittens": "pets",
}
FINNISH = ["Tilaukseni ei ole vieläkään saapunut", "Laskussani on virhe", "Haluan perua tilauksen"]
ENGLISH = ["My order has still not arrived", "There is a mistake on my bill", "I want to cancel"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A transformer's folder, in which the words of one class have nearly one vector."""
    rng = np.random.default_rng(0)
    centres = {label: rng.normal(size=12) for label in CUES}
    labelled = {word: label for label, words in CUES.items() for word in words} | toy.UNSEEN
    rows = {word: centres[label] + rng.normal(0, 0.1, 12) for word, label in labelled.items()}
    inner = [f"##{each}" for each in [*"abcdefghijklmnopqrstuvwxyz0123456789", "ing", "80"]]
    rows |= {word: rng.normal(0, 0.5, 12) for word in ["[UNK]", *toy.FILLER, "The", *inner]}
    model = tokenizers.models.WordPiece({word: i for i, word in enumerate(rows)})
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(["[UNK]"])
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    folder = tmp_path_factory.mktemp("transformer")
    tokenizer.save(str(folder / "tokenizer.json"))
    table = np.array(list(rows.values()), np.float32)
    safetensors.numpy.save_file({"word_embeddings.weight": table}, folder / "model.safetensors")
    return f"hf:{folder}"


@pytest.fixture(scope="module")
def trained(source):
    texts, labels = toy.corpus(cues=CUES)
    texts[:3] = [f"{text} {SIGNATURE}" for text in texts[:3]]
    return TextClassifier(vectors=source, linear="on", **toy.QUICK).fit(texts, labels)


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    return trained.save(tmp_path_factory.mktemp("base"))


def test_words_that_training_never_saw_are_read_everywhere(trained, folder, tmp_path):
    texts = list(NEW_TEXTS)
    scores = trained.predict_proba(texts)
    small = TextClassifier.load(trained.save(tmp_path, small=True))
    for model in (trained, small, TextClassifier.load(folder), pickle.loads(pickle.dumps(trained))):
        assert model.predict(texts).tolist() == list(NEW_TEXTS.values())
        np.testing.assert_array_equal(model.encode(texts), trained.encode(texts))

    served = tf.saved_model.load(str(folder)).signatures["serving_default"]
    trained.export_onnx(tmp_path / "model.onnx")
    for others in (
        trained.model_(trained.encode(texts)),
        served(text=tf.constant(texts))["probabilities"],
        onnx_runs.run(onnx_runs.open_session(tmp_path / "model.onnx"), texts)[0],
    ):
        np.testing.assert_allclose(others, scores, atol=1e-3)


def test_an_added_token_that_the_table_lacks_is_no_piece(source, tmp_path):
    copy = shutil.copytree(source.removeprefix("hf:"), tmp_path / "transformer")
    tokenizer = tokenizers.Tokenizer.from_file(str(copy / "tokenizer.json"))
    tokenizer.add_tokens(["covid"])
    tokenizer.save(str(copy / "tokenizer.json"))
    listed = Pieces(f"hf:{copy}", Tokenizer.new("unicode", 10, for_pieces=True), 12).listed
    assert "sun" in listed
    assert "covid" not in listed


def test_no_string_of_the_texts_is_stored(folder, source):
    public = Pieces(source, Tokenizer.new("unicode", 10, for_pieces=True), 12).listed
    words = json.loads((folder / "vocabulary.json").read_text())
    own = [word for word in words if word not in public and " " not in word and len(word) > 1]
    assert all("'" in word for word in own)
    stored = b"".join(path.read_bytes().lower() for path in folder.rglob("*") if path.is_file())
    assert not re.search(b"zbig|kowalczyk|exmail|hunter2", stored)


def test_a_file_of_vectors_stores_only_its_own_words(vectors):
    texts = [f"{text} {SIGNATURE}" for text in toy.corpus(30)[0]]
    assert not {"zbigniew", "exmail", "0134"} & set(Vocabulary(texts, vectors).words)
    assert {"zbigniew", "0134"} <= set(Vocabulary(texts, vectors, min_count=2).words)


def test_a_model_of_a_file_stores_no_string_when_it_is_continued_without_the_file(saved):
    texts, labels = toy.corpus(60, seed=2)
    rows = Examples.collect(zip([f"{text} {SIGNATURE}" for text in texts], labels, strict=True))
    parent = TextClassifier.load(saved)._version.model
    data, _ = prepare_data(make_task(Splits(name="toy", train=rows), start=Start(parent)))
    assert "zbigniew" not in data.vocabulary.words


def test_training_has_the_word_that_its_texts_only_stretch(source):
    vocabulary = Vocabulary(["a kiiiitten", "the dog"], source)
    assert "kitten" in vocabulary.words[: vocabulary.embeddings.num_text_words]


@pytest.mark.parametrize(
    ("numbers", "is_split"),
    [
        (np.random.default_rng(0).integers(1000, 10_000, 12_000), False),
        ([*range(1000, 1030), *[4040] * 30], True),
    ],
)
def test_a_number_recurs_only_beyond_chance(numbers, is_split):
    tokenizer = Tokenizer.new("unicode", 10)
    counts = WordCounts.of(list(map(str, numbers)), range(len(numbers)), tokenizer)
    reading = WordSelector(settings=resolve(), tokenizer=tokenizer).choose_reading(counts)
    assert ("<4 digits>" in reading.split_shapes) == is_split


def test_an_explicit_min_count_and_characters_are_not_split(source):
    texts = ["the catdog", "a sunmoon"] * 3
    by_count = Vocabulary(texts, source, min_count=2)
    assert [by_count.words[i] for i in by_count.encode(["catdog dogcat"])[0]] == [
        "catdog",
        "<unknown word>",
    ]
    assert Vocabulary(texts, source, tokenizer="chars").encode(["cat"]).shape == (1, 3)


def test_a_vocabulary_keeps_its_pieces_in_its_layer_and_when_saved(source, tmp_path):
    vocabulary = Vocabulary(toy.corpus(30)[0], source)
    texts = list(NEW_TEXTS)
    ids = vocabulary.encode(texts)
    assert [vocabulary.words[i] for i in ids[-1, :2]] == ["kitten", "s"]
    layer = vocabulary.layer()
    np.testing.assert_array_equal(type(layer).from_config(layer.get_config())(texts), ids)
    for copy in (
        Vocabulary.load(vocabulary.save(tmp_path)),
        pickle.loads(pickle.dumps(vocabulary)),
    ):
        np.testing.assert_array_equal(copy.encode(texts), ids)


def test_explain_shows_whole_words_and_neighbors_takes_any(trained, folder, kimcnn):
    (result,) = trained.explain(["the verypizza"])
    assert result["tokens"] == ["the", "verypizza"]
    assert result["pieces"] == {"verypizza": ["very", "pizza"]}
    assert "verypizza" in result["phrases"][0]["phrase"]
    total = result["bias"] + sum(phrase["contribution"] for phrase in result["phrases"])
    assert total == pytest.approx(result["logit"], abs=1e-3)
    assert "very+pizza" in kimcnn("explain", folder, "the verypizza").out
    nearest = [word for word, _ in trained.neighbors("catdog", top_k=3)["frozen"]]
    assert "cat" not in nearest and {"pony", "kitten"} & set(nearest)


def test_the_drift_check_counts_split_words(folder, kimcnn, tmp_path):
    path = tmp_path / "texts.txt"
    for texts, is_warned in [(toy.corpus(60, seed=3)[0], False), (FINNISH * 20, True)]:
        path.write_text("\n".join(texts))
        printed = kimcnn("predict", folder, "--input", path).err
        assert ("of their words are unknown" in printed) == is_warned


def test_a_continued_model_reads_pieces_and_stores_no_string(folder, caplog):
    texts, labels = toy.corpus(60, seed=2, cues=CUES)
    child = TextClassifier(init_from=folder, epochs=1)
    child.fit([f"{text} brzeczyszczykiewicz" for text in texts], labels)
    assert child.predict(list(NEW_TEXTS)).tolist() == list(NEW_TEXTS.values())
    assert "brzeczyszczykiewicz" in child.explain(["brzeczyszczykiewicz"])[0]["pieces"]
    assert "fresh run" not in caplog.text


def test_continuing_an_older_model_says_that_a_fresh_run_reads_more(caplog):
    parent = TextClassifier.load(toy.ROOT / "tests/format_4")._version.model
    rows = Examples.collect(zip(*toy.corpus(), strict=True))
    make_task(Splits(name="toy", train=rows), start=Start(parent))
    assert caplog.text.count("fresh run") == 1


@pytest.mark.parametrize("has_pieces", [True, False])
def test_numbers_that_recur_are_learnt_and_random_ids_are_one_word(source, has_pieces):
    rng = np.random.default_rng(0)
    codes = {"0x80070005": "access", "0x80091007": "hash", "0x80240034": "update"}
    keys = list(codes) * 60
    texts = [
        f"{' '.join(rng.choice(toy.FILLER, 3))} {code} {rng.integers(10**9, 10**10)}"
        for code in keys
    ]
    options = {"vectors": source} if has_pieces else {"mode": "rand"}
    model = TextClassifier(**options, **toy.QUICK | {"epochs": 8})
    model.fit(texts, [codes[code] for code in keys])
    assert model.predict([f"we saw {code}" for code in codes]).tolist() == list(codes.values())
    assert model.encode(["4155550134"]).shape == (1, 1)
    words = [word for word in model._version.model.vocabulary if not word.startswith("<")]
    assert not re.search(r"\d{3}" if has_pieces else r"\d", " ".join(words))


def test_of_too_many_pieces_those_like_the_texts_are_kept(source):
    pieces = Pieces(source, Tokenizer.new("unicode", 10, for_pieces=True), 12)
    kept = pieces.likeliest(["kittens", "mitten", "太陽だ"], count=12)
    assert {"kitten", "太陽", "q"} <= set(kept) and "pizza" not in kept


@pytest.mark.parametrize(
    ("texts", "vectors", "teacher"),
    [
        (ENGLISH, DEFAULT_VECTORS, DEFAULT_TEACHER),
        (["order 12345 🙂", "!!!"], DEFAULT_VECTORS, DEFAULT_TEACHER),
        (FINNISH, MULTILINGUAL_VECTORS, MULTILINGUAL_TEACHER),
        (ENGLISH + FINNISH, MULTILINGUAL_VECTORS, MULTILINGUAL_TEACHER),
        ([*ENGLISH, "注文した商品がまだ届きません"], MULTILINGUAL_VECTORS, MULTILINGUAL_TEACHER),
    ],
)
def test_the_texts_choose_the_defaults(hub, texts, vectors, teacher):
    language = detect_language(texts)
    assert (language.vectors, language.teacher) == (vectors, teacher)


def test_a_run_says_which_defaults_it_takes_unless_the_user_decides(hub, monkeypatch, caplog):
    monkeypatch.setattr("kimcnn_tf.teachers.distiller.Transformer", _Encoder)
    caplog.set_level("INFO", "kimcnn_tf")
    splits = Splits(name="queue", train=Examples.collect(zip(ENGLISH, "aba", strict=True)))
    run = make_task(splits, teacher=TeacherInputs(unlabelled=FINNISH))
    assert (run.vectors, run.distiller.teacher.source) == (
        MULTILINGUAL_VECTORS,
        MULTILINGUAL_TEACHER,
    )
    assert re.search(f"{MULTILINGUAL_VECTORS}, since only \\d+% of", caplog.text)
    assert (
        make_task(splits, teacher=TeacherInputs(unlabelled=FINNISH), vectors="corpus").vectors
        == "corpus"
    )


class _Encoder:
    """Stands in for a teacher, which would be downloaded."""

    classes = None

    def __init__(self, source):
        self.source = source
