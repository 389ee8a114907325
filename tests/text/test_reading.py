"""How a token is read that the vocabulary lacks, in the runtime and in both exports."""

import itertools
import re

import numpy as np
import onnx_runs
import pytest
import tensorflow as tf

from kimcnn_tf.config import UNKNOWN
from kimcnn_tf.export.tensorflow_arrays import GraphEncoder
from kimcnn_tf.text import spelling
from kimcnn_tf.text.reading import Reading
from kimcnn_tf.text.texts import to_bytes
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder, count_words, words_of

WORDS = """the s so happy yes good god pay bye towards account reservation coward no ac y e w
    東京 東 に 行く 한국 어 하 ㅠㅠ ดี มาก 80 07 00 0x 5 كيف वैज्ञानिक ों""".split()
PIECES = Reading(one_edit=True, splits_words=True, split_shapes=("<9 digits, 1 letter>",))


def new_encoder(words=(*WORDS, "<4 digits>"), reading=PIECES, max_tokens=1000):
    tokenizer = Tokenizer.new("unicode", max_tokens, for_pieces=reading.splits_words)
    words = [*SPECIAL_WORDS, *words]
    return Encoder(tokenizer, words, len(words), reading)


def read(encoder, text):
    return " ".join(
        "?" if i == UNKNOWN else encoder.words[i] for i in encoder.encode([text]).values
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#SoHappy", "? so happy"),
        ("yeeeees goooood nooo gooodddd", "yes good no good"),
        ("वैज्ञानिकों", "वैज्ञानिक ों"),
        ("acount accuont accpunt acccount accoun", "account account account account account"),
        ("cowards", "coward s"),
        ("aye pyw", "? y e ? y w"),
        ("ha\u200bp\ufeffp\u2060y\u034f", "happy"),
        ("\u06a9\u06ccف", "كيف"),
        ("東京に行くso東北", "東京 に 行く so 東 ?"),
        ("ดีมาก", "ดี มาก"),
        ("한국어 한 하ㅠㅠ", "한국 어 ? 하 ㅠㅠ"),
        ("0x80070005 8007 ۸۰۰۷ 80070", "0x 80 07 00 ? 5 <4 digits> <4 digits> ?"),
    ],
)
def test_a_token_is_read_as(text, expected):
    assert read(new_encoder(), text) == expected


def test_a_model_of_whole_words_corrects_one_edit_and_splits_only_its_numbers():
    reading = Reading(one_edit=True, split_shapes=("<3 digits>",))
    encoder = new_encoder(["pay", "bye", "towards", "<digit four>", "<digit zero>"], reading)
    assert read(encoder, "pya paaaay pyw aye cowards paybye") == "pay pay ? ? ? ?"
    assert read(encoder, "404 4004") == "<digit four> <digit zero> <digit four> ?"


def plain_ids(token, ids):
    """The rules of `reading.py` for a token of a few letters, by strings and without an index."""
    if token in ids:
        return [ids[token]]
    shortened = [
        re.sub(r"(.)\1\1+", r"\1" * inner, re.sub(r"(.)\1\1+$", r"\1" * final, token))
        for inner, final in spelling.SHORTENINGS
    ]
    if matches := [ids[word] for word in shortened if word in ids]:
        return [min(matches)]
    pieces = []
    rest = token
    while rest:
        piece = next((rest[:n] for n in range(16, 0, -1) if rest[:n] in ids), rest[0])
        pieces.append(ids.get(piece, UNKNOWN))
        rest = rest[len(piece) :]

    def cost(word_id):
        bits = (word_id + spelling.RANK_OFFSET).bit_length() + spelling.PIECE_COST
        return spelling.UNKNOWN_COST if word_id == UNKNOWN else bits

    cuts = [(token[:i], token[i:]) for i in range(len(token) + 1)]
    cheap = [a + c + b for a, b in cuts for c in "abcde"]
    cheap += [a + b[1] + b[0] + b[2:] for a, b in cuts[:-2]]
    dear = [a + b[1:] for a, b in cuts[:-1]]
    dear += [a + c + b[1:] for a, b in cuts[1:-1] for c in "abcde"]
    typos = ((cheap, spelling.MISSING_OR_SWAPPED_COST), (dear, spelling.WRONG_OR_EXTRA_COST))
    options = [
        (cost(ids[word]) + typo_cost, ids[word])
        for words, typo_cost in typos
        for word in words
        if word in ids and min(len(word), len(token)) >= spelling.MIN_LETTERS
    ]
    if options and min(options)[0] < sum(map(cost, pieces)):
        return [min(options)[1]]
    return pieces


def random_words(rng, letters, count, longest):
    return ["".join(rng.choice(letters, rng.integers(1, longest + 1))) for _ in range(count)]


def test_the_runtime_follows_the_rules():
    rng = np.random.default_rng(0)
    encoder = new_encoder(dict.fromkeys(random_words(rng, [*"abcde"], 900, 8)))
    ids = {word: word_id for word_id, word in enumerate(encoder.words)}
    tokens = random_words(rng, [*"aabcdef"], 3000, 9)
    assert [row.tolist() for row in encoder.rows(tokens)] == [plain_ids(t, ids) for t in tokens]
    assert np.bincount(encoder.read(tokens).ids.ways).min() > 200


@pytest.mark.parametrize(
    ("reading", "max_tokens"),
    [
        (Reading(True, True, ("<1 digit, 2 letters>", "<2 digits>")), 1000),
        (Reading(True, True), 7),
        (Reading(True, False, ("<1 digit, 2 letters>", "<2 digits>")), 1000),
        (Reading(), 1000),
    ],
)
def test_the_exports_give_the_runtimes_ids(reading, max_tokens):
    rng = np.random.default_rng(0)
    letters = [*"aaabbcé1東京한국ดีकों"]
    words = random_words(rng, letters[:7], 300, 20) + random_words(rng, letters, 600, 3)
    encoder = new_encoder([*dict.fromkeys(words), "<1 digit, 1 letter>"], reading, max_tokens)
    parts = [*letters, *words[:30], " ", " ", " ", "n't", "🙂", "x", "\u0301", "ab" * 70, "a" * 130]
    texts = ["", *random_words(rng, parts, 1500, 8), *random_words(rng, letters[:7], 1500, 9)]
    for batch in (texts, texts[:1], ["a"]):
        ours = encoder.encode(batch)
        graph = GraphEncoder(encoder)(tf.constant(list(map(to_bytes, batch))))
        for ids, lengths in [(graph.values, graph.row_lengths()), onnx_runs.encode(encoder, batch)]:
            np.testing.assert_array_equal(lengths, np.diff(ours.bounds))
            np.testing.assert_array_equal(ids, ours.values)

    ids_of_texts = encoder.rows(texts)
    for shown, ids in zip(words_of(encoder, texts), ids_of_texts, strict=True):
        assert len(shown.token_of_id) == len(ids)
        assert sorted(set(shown.token_of_id)) == list(range(len(shown.tokens)))
        assert all("".join(pieces) == token for token, pieces in shown.pieces.items())


def test_the_limit_counts_pieces_and_keeps_both_ends():
    assert read(new_encoder(max_tokens=4), "sohappythethethenobye") == "so happy no bye"


def test_people_see_whole_words_and_the_pieces_of_unspaced_scripts():
    encoder = new_encoder()
    text = "sohappy acount 東京に北 qq 1234"
    (words,) = words_of(encoder, [text])
    assert words.tokens == ["sohappy", "acount", "東京", "に", "北", "qq", "1234"]
    assert words.token_of_id == [0, 0, 1, 2, 3, 4, 5, 5, 6]
    assert words.pieces == {"sohappy": ["so", "happy"]}
    assert (words.corrected, words.unknown) == ({"acount": "account"}, ["北", "qq"])
    assert list(itertools.chain(*count_words(encoder, [text, ""]))) == [7, 0, 3, 0]
