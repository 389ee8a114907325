import multiprocessing

import numpy as np
import pytest
import tensorflow as tf
from toy import count_words

from kimcnn_tf.config import UNKNOWN, resolve
from kimcnn_tf.data.catalogue import load_dataset
from kimcnn_tf.text import patterns
from kimcnn_tf.text.texts import Limit
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder
from kimcnn_tf.training.embeddings import WordCounts, WordSelector

PATTERN_TOKENIZERS = ["words", "chars", "kim2014", "kim2014-cased"]


@pytest.mark.parametrize(
    ("name", "text", "tokens"),
    [
        ("words", "It’s GOOD, isn't it?!", "it 's good , is n't it ? !"),
        ("words", "do n't say 'so'", "do n't say ' so '"),
        ("words", "ÉTÉ Привет\u00a0мир\u2028x\u0085y", "été привет мир x y"),
        ("words", "很好吃！ラーメンok", "很 好 吃 ！ ラ ー メ ン ok"),
        ("words", "नमस्ते مرحبا 안녕 ดี", "नमस्ते مرحبا 안녕 ดี"),
        ("words", "ok🙂🙂a\0b", "ok 🙂 🙂 a b"),
        ("words", " \t\n", ""),
        ("unicode", "It’s GOOD, isn't it?!", "it 's good , is n't it ? !"),
        ("unicode", "do n't say 'so' 'sé n'ts", "do n't say ' so ' ' sé n ' ts"),
        ("unicode", "ＦＵＬＬ　Straße İ co\u00adop ❤️", "full strasse i coop ❤"),
        ("unicode", "很好吃！ラーメンがok", "很 好 吃 ! ラ ー メ ン が ok"),
        ("unicode", "नमस्ते مرحبا 안녕 ดี Việt", "नमस्ते مرحبا 안녕 ดี việt"),
        ("unicode", "\u0301a\0b\ufffdc", "a b c"),
        ("chars", " Né  b ", "n é ▁ b"),
        ("kim2014", "It's (very) good-ish. Né?", "it 's ( very ) good ish n ?"),
        ("kim2014-cased", "What's IBM", "What 's IBM"),
    ],
)
def test_tokens(name, text, tokens):
    assert list(Tokenizer.new(name, 100).split([text.encode()])) == [tokens.split()]


def test_long_and_invalid_texts():
    split = Tokenizer.new("words", 3).split([b"a b c d", b"x" * 1000, b"a\xffb"])
    assert list(split) == [["a", "b", "d"], ["x" * 30, "x" * 30], ["a", "\ufffd", "b"]]


@pytest.mark.parametrize("name", ["unicode", "words"])
def test_vocabulary_limits_and_ids(name):
    tokenizer = Tokenizer.new(name, 100)
    counts = WordCounts.of([b"b a b c", b"c b d"], [0, 1], tokenizer)
    for min_count, words in {1: ["b", "c", "a"], 2: ["b", "c"]}.items():
        settings = resolve(max_words=3, min_count=min_count)
        selector = WordSelector(settings=settings, tokenizer=tokenizer)
        assert selector.select(counts, selector.choose_reading(counts)) == words
    ids = Encoder(tokenizer, [*SPECIAL_WORDS, "b", "c"]).rows([b"c z", b"", b"b"])
    assert [row.tolist() for row in ids] == [[3, UNKNOWN], [], [2]]


def test_the_papers_cleaning_finds_its_words_in_mr(real_data):
    texts, tokenizer = load_dataset("mr").train.texts, Tokenizer.new("kim2014", 100)
    assert len(count_words(texts, tokenizer)) == 18_765
    assert max(map(len, tokenizer.split(texts))) == 56


@pytest.mark.parametrize("name", PATTERN_TOKENIZERS)
def test_patterns_give_the_same_tokens_in_python_and_in_the_graph(name):
    pieces = [piece.encode() for piece in [*"aÉ.'很 \t\n\v\f\r\0\x1c\x85\xa0\u0301", "n't"]]
    pieces += [b"\xff", b"\x85", b"\xa0"]
    picks = np.random.default_rng(0).integers(len(pieces), size=(500, 12))
    texts = [b"".join(pieces[i] for i in row) for row in picks]
    in_graph = patterns.tokenize(tf.constant(texts), name).to_list()
    assert patterns.split(texts, name, Limit(max_tokens=1000, keeps_end=True)) == [
        [token.decode() for token in row] for row in in_graph
    ]


def split_many_texts(name):
    return list(Tokenizer.new(name, 100).split(["It's a café, isn't it? " * 15] * 512))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", PATTERN_TOKENIZERS)
def test_patterns_work_in_a_forked_process(name):
    expected = split_many_texts(name)  # starts TensorFlow's threads, which the child lacks
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(split_many_texts, [name]).get(timeout=60) == expected
