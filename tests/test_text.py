import pytest

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.data.catalogue import load_dataset
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL, count_words, encode, most_frequent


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
        ("chars", " Né  b ", "n é ▁ b"),
        ("kim2014", "It's (very) good-ish. Né?", "it 's ( very ) good ish n ?"),
        ("kim2014-cased", "What's IBM", "What 's IBM"),
    ],
)
def test_tokens(name, text, tokens):
    assert list(Tokenizer(name, 100).split([text.encode()])) == [tokens.split()]


def test_long_and_invalid_texts():
    split = Tokenizer("words", 3).split([b"a b c d", b"x" * 1000, b"a\xffb"])
    assert list(split) == [["a", "b", "c"], ["x" * 60], ["a", "\ufffd", "b"]]


def test_vocabulary_limits_and_ids():
    tokenizer = Tokenizer("words", 100)
    counts = count_words([b"b a b c", b"c b d"], tokenizer)
    assert most_frequent(counts, max_words=3, min_count=1) == ["b", "c", "a"]
    assert most_frequent(counts, max_words=3, min_count=2) == ["b", "c"]
    ids = encode([b"c z", b"", b"b"], tokenizer, [*SPECIAL, "b", "c"])
    assert [row.tolist() for row in ids] == [[3, UNKNOWN], [], [2]]


def test_the_papers_cleaning_finds_its_words_in_mr(real_data):
    texts, tokenizer = load_dataset("mr").train.texts, Tokenizer("kim2014", 100)
    assert len(count_words(texts, tokenizer)) == 18_765
    assert max(map(len, tokenizer.split(texts))) == 56
