"""Texts in one buffer of UTF-8 have the ids that they have as strings."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder

WORDS = [*SPECIAL_WORDS, "pizza", "été", "?", "a"]


def new_encoder(name="unicode", max_tokens=100):
    return Encoder(Tokenizer.new(name, max_tokens), WORDS, num_spelling_words=len(WORDS))


def as_rows(ids):
    return [row.tolist() for row in np.split(ids.values, ids.bounds[1:])[:-1]]


@pytest.mark.parametrize("name", ["unicode", "words", "chars", "kim2014"])
def test_a_slice_of_a_buffer_has_the_ids_of_its_texts(name):
    texts = [b"skipped", b"A piza?", b"", "ÉTÉ".encode(), b"a\xc3", b"\xa9a", b"a " * 99, b"end"]
    data = np.frombuffer(b"".join(texts), np.uint8)
    offsets = np.cumsum([0, *map(len, texts)])
    encoder = new_encoder(name, max_tokens=5)
    assert as_rows(encoder.encode_utf8(data, offsets[1:-1])) == as_rows(encoder.encode(texts[1:-1]))
    assert encoder.encode_utf8(data, offsets[3:4]).bounds.tolist() == [0]


@pytest.mark.parametrize("offsets", [[], [-1, 2], [0, 6], [0, 9, 5], [[0, 1]]])
def test_offsets_outside_the_data_are_refused(offsets):
    with pytest.raises(ValueError, match="offsets must"):
        new_encoder().encode_utf8(np.frombuffer(b"pizza", np.uint8), np.array(offsets, np.int64))


def test_invalid_bytes_separate_tokens_as_in_pythons_decoder():
    rng = np.random.default_rng(0)
    edges = np.frombuffer(
        b"a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5\xff", np.uint8
    )
    texts = [row.tobytes() for row in rng.choice(edges, (5000, 12))]
    tokenizer = Tokenizer.new("unicode", 100)
    decoded = [text.decode(errors="replace") for text in texts]
    assert list(tokenizer.split(texts)) == list(tokenizer.split(decoded))


def test_a_lone_surrogate_is_a_question_mark():
    assert as_rows(new_encoder().encode(["a\ud800zebra"])) == [[5, 4, UNKNOWN]]


def test_texts_may_grow_many_times_longer_when_normalized():
    split = list(Tokenizer.new("unicode", 1000).split(["\ufdfa" * 20] * 100))
    assert len(split[0]) == 61 and split == [split[0]] * 100


def test_a_text_may_have_more_tokens_than_bytes():
    encoder = new_encoder()
    texts = ["½½", "½"]
    lengths = [len(tokens) for tokens in encoder.tokenizer.split(texts)]
    assert sum(lengths) > len("".join(texts).encode())
    assert [len(row) for row in as_rows(encoder.encode(texts))] == lengths


def test_a_strided_buffer_is_read_by_its_items():
    data = np.repeat(np.frombuffer(b"a piza", np.uint8), 2)[::2]
    encoder = new_encoder()
    ids = encoder.encode_utf8(data, np.array([0, 6], np.int32))
    assert as_rows(ids) == as_rows(encoder.encode(["a piza"]))


@pytest.mark.parametrize(
    "text", ["", "a piza", b"a \xff", "½" * 1366, "a " * 4096, "a " * 4097], ids=len
)
def test_one_text_has_the_ids_that_it_has_in_a_batch(text):
    encoder = Encoder(Tokenizer.new("unicode", 10_000), new_encoder().words, 6)
    encoder.encode_one("pizza " * 9)
    assert as_rows(encoder.encode_one(text)) == as_rows(encoder.encode([text, "a"]))[:1]


def test_another_thread_does_not_overwrite_one_text():
    encoder = new_encoder()
    ids = encoder.encode_one("a piza")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(encoder.encode_one, "zebra").result()
    assert as_rows(ids) == as_rows(encoder.encode(["a piza"]))


def test_a_table_that_changes_ascii_otherwise_is_refused():
    table = Tokenizer.new("unicode", 100).characters
    normalized = table.normalized.copy()
    normalized[0] = ord("b")  # the form of "A"
    with pytest.raises(ValueError, match="inconsistent"):
        replace(table, normalized=normalized)
