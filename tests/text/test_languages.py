"""Turkish and Arabic spellings match in new models, and saved models keep their own rules."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.data.arrays import as_examples
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.export.tensorflow_arrays import GraphEncoder
from kimcnn_tf.store.folder import load
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder
from kimcnn_tf.training.task import make_task
from kimcnn_tf.training.warm_start import Start

RELEASED = Path(__file__).parents[1] / "format_2"


def assert_tokens(tokenizer, texts, expected):
    """Check the scanner's strings, and the ids of both the scanner and the graph."""
    assert list(tokenizer.split(texts)) == expected
    words = [*SPECIAL_WORDS, *sorted({token for row in expected for token in row})]
    ids = [[words.index(token) for token in row] for row in expected]
    encoder = Encoder(tokenizer, words)
    assert [row.tolist() for row in encoder.rows(texts)] == ids
    assert GraphEncoder(encoder)(tf.constant(texts)).to_list() == ids


@pytest.mark.parametrize(
    ("token", "spellings"),
    [
        ("işik", ["IŞIK", "Işık", "ışık"]),
        ("iyi", ["İYİ", "İyi", "iyi", "I\u0307YI\u0307", "İYİ".lower()]),
        ("ị", ["İ\u0323", "I\u0323\u0307"]),
        ("كتب", ["كتب", "كَتَبَ", "كـتـــب", "ـكُتُبٌـ"]),
        ("هذا", ["هذا", "هٰذَا"]),
        ("أم", ["أم", "أُمّ", "ا\u064f\u0654م"]),
    ],
)
def test_spellings_of_one_word_match(token, spellings):
    tokenizer = Tokenizer.new("unicode", 100)
    assert_tokens(tokenizer, spellings, [[token]] * len(spellings))
    assert set(map(tokenizer.spell, spellings)) == {token}


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_other_letters_and_marks_stay(form):
    words = "ا أ إ آ و ؤ ي ئ ة ه ż iż ė ġ í ï שָׁלוֹם कि".split()
    tokens = [[unicodedata.normalize("NFC", word)] for word in words]
    texts = [unicodedata.normalize(form, word) for word in words]
    assert_tokens(Tokenizer.new("unicode", 100), texts, tokens)


def test_characters_that_normalize_to_nothing():
    texts = ["ـَـ", "aـb ـ c", "", "i", "\u0307", "ـ"]
    expected = [[], ["ab", "c"], [], ["i"], [], []]
    assert_tokens(Tokenizer.new("unicode", 100), texts, expected)


def test_a_word_that_normalizes_to_nothing_matches_no_token():
    encoder = Encoder(Tokenizer.new("unicode", 100), [*SPECIAL_WORDS, "", "cat"], 4)
    assert encoder.encode(["ـ cat a"]).values.tolist() == [3, UNKNOWN]


def test_a_released_model_keeps_its_tokens_also_when_continued():
    model = load(RELEASED).model
    words = ["IŞIK", "ışık", "İYİ", "I\u0307YI\u0307", "iyi", "كَتَبَ", "كـتب"]
    tokens = ["işik", "ışık", "i\u0307yi\u0307", "i\u0307yi\u0307", "iyi", "كَتَبَ", "كـتب"]
    splits = Splits("x", as_examples(["a cat", "the sun"], ["pets", "sky"]))
    continued = make_task(splits, start=Start(model))
    for tokenizer in model.tokenizer, continued.tokenizer:
        assert_tokens(tokenizer, words, [[token] for token in tokens])
        assert list(map(tokenizer.spell, words)) == tokens


def test_english_has_the_tokens_of_the_release():
    rng = np.random.default_rng(0)
    pieces = [*map(chr, range(128)), *"’‘“”–—…éïñÉ£€ﬁ", "n't", "'ll", "I", "It’s"]
    texts = ["".join(pieces[i] for i in row) for row in rng.integers(len(pieces), size=(500, 12))]
    released = Tokenizer("unicode", 100, load(RELEASED).model.characters)
    assert list(Tokenizer.new("unicode", 100).split(texts)) == list(released.split(texts))
