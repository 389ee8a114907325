"""Shapes of numbers and cuts of long texts, on every way from a text to its ids."""

import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from toy import count_words

from kimcnn_tf.config import MAX_TOKENS, UNKNOWN, resolve
from kimcnn_tf.export.tensorflow_arrays import GraphEncoder
from kimcnn_tf.text.reading import SHAPE_WORDS, shape_of
from kimcnn_tf.text.texts import to_bytes
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder

NAMES = ["unicode", "words", "chars", "kim2014"]
UNKNOWN_WORD = SPECIAL_WORDS[UNKNOWN]


def read(tokenizer, words, texts):
    """Return the words that texts are read as, on which strings, bytes and the graph must agree."""
    words = [*SPECIAL_WORDS, *words]
    encoder = Encoder(tokenizer, words, num_spelling_words=len(words))
    encoded = list(map(to_bytes, texts))
    data = np.frombuffer(b"".join(encoded), np.uint8)
    offsets = np.cumsum([0, *map(len, encoded)])
    graph = GraphEncoder(encoder)(tf.constant(encoded))
    for ids in encoder.encode(texts), encoder.encode(encoded), encoder.encode_utf8(data, offsets):
        np.testing.assert_array_equal(ids.values, graph.values)
        np.testing.assert_array_equal(ids.bounds, graph.row_splits)
    return [[words[i] for i in row] for row in graph.to_list()]


def random_texts(pieces, max_pieces):
    rng = np.random.default_rng(0)
    picks = (rng.integers(len(pieces), size=rng.integers(max_pieces)) for _ in range(500))
    return ["".join(pieces[i] for i in row) for row in picks]


@pytest.mark.parametrize(
    ("token", "shape"),
    [
        ("7", "<1 digit>"),
        ("0123456789", "<10 digits>"),
        ("a123456", "<6 digits, 1 letter>"),
        ("9" * 30 + "abcdef", "<20 digits, 4 letters>"),
        ("12é번", "<2 digits, 2 letters>"),
        ("cat", None),
        ("١٢٣", None),
    ],
)
def test_the_shape_of_a_token(token, shape):
    assert shape_of(token) == shape_of(unicodedata.normalize("NFD", token)) == shape


@pytest.mark.parametrize("name", NAMES)
def test_an_unknown_token_is_read_as_its_shape(name):
    tokenizer = Tokenizer.new(name, 100)
    pieces = [*"0179  aZ-é번٣５²中\u0301\u1161", "1234567", "n't"]
    texts = random_texts(pieces, 30)
    expected = [
        [shape_of(token) or UNKNOWN_WORD for token in row] for row in tokenizer.split(texts)
    ]
    assert read(tokenizer, SHAPE_WORDS, texts) == expected


def test_a_shape_comes_after_the_vocabulary_and_before_spelling():
    tokenizer = Tokenizer.new("unicode", 100)
    words = ["<3 digits>", "<1 digit, 4 letters>", "404", "pizza", "cat"]
    assert read(tokenizer, words, ["404 405 pizza1 cat1 12", "<3 digits> 3digits digits"]) == [
        ["404", "<3 digits>", "<1 digit, 4 letters>", "cat", UNKNOWN_WORD],
        [UNKNOWN_WORD] * 4 + ["<1 digit, 4 letters>", UNKNOWN_WORD],
    ]
    assert read(tokenizer, words[2:], ["405 pizza1"]) == [[UNKNOWN_WORD, "pizza"]]


@pytest.mark.parametrize("name", ["unicode", "words"])
@pytest.mark.parametrize("words", [[], ["a"], ["<9 digits>"]], ids=str)
def test_a_vocabulary_with_nothing_to_look_up_or_to_correct_to(name, words):
    assert read(Tokenizer.new(name, 100), words, ["cat 12", ""]) == [[UNKNOWN_WORD] * 2, []]


@pytest.mark.parametrize("name", ["unicode", "words"])
def test_a_long_text_keeps_both_ends_or_only_its_start(name):
    texts = [
        "a b c d e",
        "a b c",
        "a" + " " * 58 + "bc",
        "a" + " " * 58 + "b",
        "a" + " " * 99 + "e",
    ]
    tokenizer = Tokenizer.new(name, 3)
    words = [*"abcde", "bc"]
    both_ends = read(tokenizer, words, texts)
    assert list(map(" ".join, both_ends)) == ["a b e", "a b c", "a bc", "a b", "a e"]
    starts = read(Tokenizer(name, 3, tokenizer.characters), words, texts)
    assert list(map(" ".join, starts)) == ["a b c", "a b c", "a b", "a b", "a"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("keeps_end", [False, True])
@pytest.mark.parametrize("max_tokens", [1, 2, 5])
def test_a_cut_may_fall_anywhere(name, keeps_end, max_tokens):
    tokenizer = replace(Tokenizer.new(name, max_tokens), keeps_end=keeps_end)
    texts = random_texts([*"ab é中🙂\u0301\ud800", "n't", "жж" * 9, " " * 25], 25)
    assert read(tokenizer, count_words(texts, tokenizer), texts) == list(tokenizer.split(texts))


@pytest.mark.parametrize("name", ["unicode", "words"])
def test_prediction_reads_whole_texts_unless_the_model_is_older(name):
    settings = resolve(tokenizer=name, max_tokens=10)
    characters = Tokenizer.new(name, 10).characters
    texts = [f"a {'b ' * half}c {'b ' * half}d" for half in (10_000, 600_000)]
    whole, cut = read(Tokenizer.of(settings, characters), "abcd", texts)
    assert whole == texts[0].split()
    assert cut == ["a", *"b" * (MAX_TOKENS - 2), "d"]
    older = Tokenizer.of(replace(settings, whole_texts=False), characters)
    assert read(older, "abcd", texts) == [list("abbbbbbbbb")] * 2
