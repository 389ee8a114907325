"""A small task that a working model learns in a few steps: one cue word names the class."""

import csv
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from kimcnn_tf.config import resolve
from kimcnn_tf.runtime.predictions import predictions
from kimcnn_tf.runtime.predictor import Predictor
from kimcnn_tf.runtime.table import precompute_table
from kimcnn_tf.store.folder import complete, write_weights
from kimcnn_tf.store.model import LinearBranch, Model, Version, Weights, weight_shapes
from kimcnn_tf.store.versions import GRAPH, WARMUP
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS

ROOT = Path(__file__).parent.parent
CUES = {"Food": ["pizza", "soup", "bread"], "pets": ["cat", "dog", "pony"], "sky": ["sun", "moon"]}
FILLER = ["the", "a", "we", "saw", "like", "some", "very", "old", "new", "there"]
UNSEEN = {"kitten": "pets", "pasta": "Food"}  # in the vectors, and in no training text
QUICK = {"maps": 8, "widths": (1, 3), "epochs": 4, "learning_rate": 0.02, "batch_size": 16}
QUICK_FLAGS = "--maps 8 --widths 1,3 --epochs 4 --learning-rate 0.02 --batch-size 16".split()
ODD = [b"", b"  \t\n", b"\xff\xfe cat", b"a\0b", "🙂🙂".encode(), b"cat", b"sun " * 2_500_000]


def corpus(rows=390, seed=0, cues=CUES):
    rng = np.random.default_rng(seed)
    labels = [list(cues)[i % len(cues)] for i in range(rows)]
    texts = []
    for label in labels:
        words = [*rng.choice(FILLER, rng.integers(1, 7)), rng.choice(cues[label])]
        texts.append(" ".join(rng.permutation(words)))
    return texts, labels


def count_words(texts, tokenizer):
    return Counter(token for tokens in tokenizer.split(texts) for token in tokens)


def write_csv(path, texts, labels):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    return path


def write_vectors(path):
    rng = np.random.default_rng(0)
    centres = {label: rng.normal(size=12) for label in CUES}
    labelled = {word: label for label, words in CUES.items() for word in words} | UNSEEN
    rows = {word: centres[label] + rng.normal(0, 0.1, 12) for word, label in labelled.items()}
    rows |= {word: rng.normal(0, 0.5, 12) for word in FILLER}
    path.write_text("".join(f"{w} {' '.join(map(str, v))}\n" for w, v in rows.items()))
    return path


def random_model(seed=0, linear=False, shapes=(), **options):
    """Random weights, so that every filter and bias matters. The second channel ends early.

    It reads whole texts only if asked to, since the stock graph is slow on a batch padded to ODD.
    """
    rng = np.random.default_rng(seed)
    small = {"maps": 4, "widths": (1, 4, 2), "max_tokens": 30, "whole_texts": False}
    settings = resolve(**small | options)
    words = (*SPECIAL_WORDS, *FILLER, "moon", "cat", "sun", "s", "n", *shapes)
    array_shapes = weight_shapes(settings, len(words), 6, 3).values()
    arrays = [rng.normal(0, 0.4, shape).astype("f4") for shape in array_shapes]
    if settings.mode == "multichannel":
        arrays[1] = arrays[1][:-3]
    weights = Weights.from_arrays(arrays, settings)
    if linear:
        idf = rng.uniform(1, 5, len(words)).astype("f4")
        idf[: len(SPECIAL_WORDS)] = 0
        word_scores = rng.normal(0, 1, (len(words), 3)).astype("f4")
        weights = replace(weights, linear=LinearBranch(idf=idf, word_scores=word_scores))
    return Model(
        words,
        ("a", "b", 3),
        settings,
        weights,
        Tokenizer.new(settings.tokenizer, 1).characters,
        thresholds=(0.2, 0.5, 0.8) if settings.multi_label else None,
    )


def predictions_from(model, probabilities):
    """What Python decides, given exactly these probabilities."""
    predictor = Predictor(model)
    predictor.stream = lambda texts: [probabilities]
    return list(predictions(predictor, [], top_k=None, threshold=None))


def write_empty_graph(model, folder):
    (folder / WARMUP).parent.mkdir(parents=True)
    (folder / WARMUP).touch()
    (folder / GRAPH).touch()


def write_version(model, folder):
    """Save a version quickly, without TensorFlow. Its SavedModel is an empty file."""
    write_empty_graph(model, folder)
    write_weights(model, precompute_table(model), folder, quantize=False)
    complete(Version(model=model), folder, quantized=False)
    return folder


def python(*args, **options):
    """Runs a fresh interpreter and returns its result, which must be a success."""
    command = [sys.executable, *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result
