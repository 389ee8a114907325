"""The default tokenizer: one definition, in the runtime and in the graph."""

import json
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import toy
from toy import count_words

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.data.catalogue import load_dataset
from kimcnn_tf.export.tensorflow_arrays import GraphEncoder
from kimcnn_tf.text.texts import to_bytes
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder

EVERY = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF]
CHANGING = [c for c in EVERY if unicodedata.decomposition(c) or unicodedata.combining(c)]
MARKS = [c for c in CHANGING if unicodedata.combining(c)]
ENGLISH = [*" '’.ntsNdé", "n't", "'ll", "'ve", "is", "한", "\u0345", "\u200d", "x" * 300]
LONG = "acgt" * 20  # as a key of the graph's table, it would make all the others as long
TURKISH_AND_ARABIC = [*"iIıİịz \u0307\u0307\u0323\u200dايب\u0640\u064e\u0651\u0654\ufe71"]


def random_texts(seed, count=2000):
    rng = np.random.default_rng(seed)
    pools = [
        EVERY,
        CHANGING,
        MARKS,
        ENGLISH,
        ENGLISH,
        ENGLISH,
        TURKISH_AND_ARABIC,
        TURKISH_AND_ARABIC,
    ]
    drawn = (rng.integers(len(pools), size=rng.integers(14)) for _ in range(count))
    return ["".join(pools[p][rng.integers(len(pools[p]))] for p in row) for row in drawn]


def assert_both_agree(texts, max_tokens):
    """Every token gets an id of its own, so any difference shows."""
    tokenizer = Tokenizer.new("unicode", max_tokens)
    encoder = Encoder(tokenizer, [*SPECIAL_WORDS, *count_words(texts, tokenizer)])
    ours = encoder.encode(texts)
    theirs = GraphEncoder(encoder)(tf.constant(list(map(to_bytes, texts))))
    np.testing.assert_array_equal(theirs.row_splits, ours.bounds)
    np.testing.assert_array_equal(theirs.values, ours.values)
    assert len(ours.values) > len(texts) / 2 and ours.values.min() > UNKNOWN


def test_they_agree_on_every_character():
    assert_both_agree(["a".join(EVERY[i : i + 8]) for i in range(0, len(EVERY), 8)], 1000)


@pytest.mark.parametrize(("seed", "max_tokens"), [(0, 1000), (1, 1000), (2, 3), (3, 1)])
def test_they_agree_on_random_texts(seed, max_tokens):
    assert_both_agree(random_texts(seed), max_tokens)


@pytest.mark.parametrize("max_tokens", [1, 4, 1000])
def test_they_agree_on_texts_that_are_mostly_ascii(max_tokens):
    rng = np.random.default_rng(5)
    pieces = [*map(chr, range(128)), *ENGLISH * 10, "\u0301"]
    picks = rng.integers(len(pieces), size=(2000, 16))
    assert_both_agree(["".join(pieces[i] for i in row) for row in picks], max_tokens)


def test_they_agree_on_invalid_utf8():
    rng = np.random.default_rng(0)
    pieces = [bytes([byte]) for byte in b"a \x80\x9f\xa0\xbf\xc0\xc3\xe0\xe2\xed\xef\xf0\xf4\xff"]
    picks = rng.integers(len(pieces), size=(3000, 24))
    assert_both_agree([b"".join(pieces[i] for i in row) for row in picks], 1)
    assert_both_agree([b"".join(pieces[i] for i in row) for row in picks], 100)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_every_normal_form_gives_the_same_ids(form):
    texts = [*random_texts(4), *(f"a{c}b" for c in CHANGING)]
    tokenizer = Tokenizer.new("unicode", 1000)
    encoder = Encoder(tokenizer, [*SPECIAL_WORDS, *count_words(texts, tokenizer)])
    normalized = encoder.encode([unicodedata.normalize(form, text) for text in texts])
    for found, expected in zip(normalized, encoder.encode(texts), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("for_pieces", [False, True])
def test_every_letter_with_marks_has_a_key_of_its_own(for_pieces):
    hangul = map(chr, range(0xAC00, 0xD7A4))
    thai = (chr(base) + chr(mark) for base in range(0xE01, 0xE2F) for mark in range(0xE34, 0xE3A))
    latin = (base + chr(mark) for base in "abcdefgh" for mark in range(0x300, 0x310))
    letters = [*hangul, *thai, *latin]
    tokens = Tokenizer.new("unicode", 10, for_pieces).scan_whole(letters)
    assert len(set(tokens.records["key"])) == len(letters)


def test_words_that_differ_only_in_marks_stay_apart():
    words = "ma má mà mả mã mạ mâ mấ mầ mắ ám".split()
    encoder = Encoder(Tokenizer.new("unicode", 100), [*SPECIAL_WORDS, *words])
    assert encoder.encode([" ".join(words)]).values.tolist() == list(range(2, 13))


@pytest.mark.parametrize("name", ["mr", "trec", "cr", "sst2"])
def test_ascii_has_the_tokens_of_the_words_tokenizer(real_data, name):
    texts = [text for text in load_dataset(name).train.texts if text.isascii()][:4000]
    new, old = (list(Tokenizer.new(each, 1000).split(texts)) for each in ("unicode", "words"))
    assert new == old


@pytest.mark.skipif(not shutil.which("localedef"), reason="needs glibc's localedef")
def test_the_locale_changes_nothing(saved, tmp_path):
    built = subprocess.run(["localedef", "-i", "tr_TR", "-f", "UTF-8", tmp_path / "tr_TR.UTF-8"])
    if built.returncode:
        pytest.skip("needs the sources of the locales")
    script = """if True:
        import json, locale, sys, tensorflow as tf, kimcnn_tf
        assert locale.setlocale(locale.LC_ALL, "").startswith("tr")
        served = tf.saved_model.load(sys.argv[1])
        graph = served.signatures["serving_default"](text=tf.constant(["PIZZA"]))["probabilities"]
        runtime = kimcnn_tf.TextClassifier.load(sys.argv[1]).predict_proba(["PIZZA", "pizza"])
        print(json.dumps([*graph.numpy().tolist(), *runtime.tolist()]))
    """
    turkish = {**os.environ, "LOCPATH": str(Path(tmp_path)), "LC_ALL": "tr_TR.UTF-8"}
    *capitals, plain = json.loads(toy.python("-c", script, saved, env=turkish).stdout)
    np.testing.assert_allclose(capitals, [plain, plain], atol=1e-5)


def test_the_graph_decodes_only_the_distinct_spans_that_are_no_word(monkeypatch):
    encoder = Encoder(Tokenizer.new("unicode", 100), [*SPECIAL_WORDS, "a", "film", "!", "é", LONG])
    texts = ["A  film! a \u200b É", "", " film! \n FILM é", "\u200b", LONG]
    decode = GraphEncoder._decode
    decoded = []

    def record(self, spans):
        decoded.extend(span.decode() for span in spans.numpy())
        return decode(self, spans)

    monkeypatch.setattr(GraphEncoder, "_decode", record)
    ids = GraphEncoder(encoder)(tf.constant(texts)).to_list()
    assert ids == [[2, 3, 4, 2, 5], [], [3, 4, 3, 5], [], [6]]
    assert decoded == ["film!", "\u200b", "É", "\n", LONG]
