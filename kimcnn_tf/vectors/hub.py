"""Word vectors from a transformer's input embedding table. The transformer itself never runs."""

from __future__ import annotations

import contextlib
import functools
import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors
import scipy.sparse
import tokenizers

from kimcnn_tf.config import VECTOR_STD
from kimcnn_tf.download import cache_folder
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.hub import Repository
from kimcnn_tf.vectors.request import VectorRequest
from kimcnn_tf.writing import replacing

TOKENIZER = "tokenizer.json"
_TABLES = (
    *("word_embeddings.weight", "tok_embeddings.weight", "embed_tokens.weight", "wte.weight"),
    *("shared.weight", "embedding.weight", "embeddings"),
)
SCRIPT_PIECES = 200  # a model knows a script if it has this many pieces of several letters in it
SCRIPT_WORDS = 100  # a script's characters are words if the texts have this many of them alone


class _Digest(NamedTuple):
    """What follows from the model alone, and so is cached."""

    table: np.ndarray  # centred, and reduced to its principal components
    words: dict[str, list[int]]  # those that are one piece, roughly by frequency
    scripts: list[str]


def hub_vectors(
    repository: Repository, wanted: VectorRequest
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The vectors of the wanted words and of the frequent ones, and the latter.

    A word's vector is the sum of its pieces' rows. All get one length, since in these tables
    length follows frequency more than meaning.
    """
    pieces = _Pieces(repository.file(TOKENIZER))
    digest = _digest(repository, pieces, wanted.dimensions)
    alone = Counter(_script(word) for word in wanted.words if len(word) == 1)
    # Some vocabularies open with every character of every script.
    frequent = [
        word
        for word in dict.fromkeys(map(wanted.spell, digest.words))
        if len(word) > 1 or word.isascii() or alone[_script(word)] >= SCRIPT_WORDS
    ][: wanted.reserve]

    words = dict.fromkeys([*frequent, *wanted.words])
    others = [word for word in words if word not in digest.words]
    ids = {word: digest.words[word] for word in words if word in digest.words}
    for word, row in zip(others, pieces.best_split(others), strict=True):
        # Outside its languages a model spells letter by letter, or byte by byte: no meaning.
        known = word.isascii() or (_script(word) in digest.scripts and pieces.are_whole(row))
        if row and (known or len(row) <= (len(word) + 1) // 2):
            ids[word] = row

    columns = np.array([i for row in ids.values() for i in row], int)
    bounds = np.cumsum([0, *map(len, ids.values())])
    shape = len(ids), len(digest.table)
    counts = scipy.sparse.csr_array((np.ones(len(columns), np.float32), columns, bounds), shape)
    vectors = counts @ digest.table
    squares = np.einsum("ij,ij->i", vectors, vectors) / vectors.shape[1]
    vectors *= (VECTOR_STD / np.sqrt(squares + 1e-20))[:, None]
    return dict(zip(ids, vectors, strict=True)), [word for word in frequent if word in ids]


class _Pieces:
    """A model's own tokenizer."""

    def __init__(self, path: Path) -> None:
        try:
            self.tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower type
            raise KimCNNError(f"{path} is damaged ({error}). Download it again.") from error
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        added = self.tokenizer.get_added_tokens_decoder()
        self.special, self.size = set(added), self.tokenizer.get_vocab_size()
        self.text = functools.cache(lambda i: self.tokenizer.decode([i]).strip())

    def split(self, words: Iterable[str]) -> list[list[int]]:
        """Each word's pieces, or none if one of them is unknown."""
        # After a space, as in running text; a clitic follows its word directly.
        texts = [word if word.startswith("'") else f" {word}" for word in words]
        rows = (e.ids for e in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False))
        return [
            list(filter(self.text, ids)) if self.special.isdisjoint(ids) else [] for ids in rows
        ]

    def best_split(self, words: Sequence[str]) -> list[list[int]]:
        """Our words are lower case, but a cased model may know only "Paris" or "DVD" whole."""
        cases = [self.split(map(case, words)) for case in (str, str.capitalize, str.upper)]
        return [
            next((ids for ids in options if len(ids) == 1), options[0])
            for options in zip(*cases, strict=True)
        ]

    def are_whole(self, ids: list[int]) -> bool:
        """Whether no piece is a part of a character's bytes."""
        return not any("\ufffd" in self.text(i) for i in ids)


def _script(word: str) -> str:
    """Such as HANGUL, by the last character beyond ASCII. So LATIN means accented letters."""
    beyond = [character for character in word if not character.isascii()]
    return unicodedata.name(beyond[-1], "").partition(" ")[0] if beyond else ""


def _digest(repository: Repository, pieces: _Pieces, dimensions: int) -> _Digest:
    path = cache_folder() / "vectors" / f"{repository.revision}-{dimensions}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError), path.open("rb") as file:
        return _Digest(np.load(file), *json.load(file))

    texts = [pieces.text(i) for i in range(pieces.size)]
    words = [t for t in texts if t and all(unicodedata.category(c)[0] in "LM" for c in t)]
    whole = [w.lower() for w, ids in zip(words, pieces.split(words), strict=True) if len(ids) == 1]
    scripts = Counter(_script(word) for word in words if len(word) > 1)
    table = _read_table(repository)
    if len(table) < max(set(range(pieces.size)) - pieces.special, default=0) + 1:
        raise KimCNNError(
            f"A table needs a row for each piece; {repository.folder} has {len(table):,} rows and "
            f"{pieces.size:,} pieces. Use the {TOKENIZER} that came with the weights."
        )
    digest = _Digest(
        _principal_components(table, dimensions),
        {word: ids for word, ids in zip(whole, pieces.best_split(whole), strict=True) if ids},
        [script for script, count in scripts.items() if count >= SCRIPT_PIECES],
    )
    with contextlib.suppress(KimCNNError), replacing(path) as file:  # a cache is a convenience
        np.save(file, digest.table)
        file.write(json.dumps(digest[1:]).encode())
    return digest


def _read_table(repository: Repository) -> np.ndarray:
    for path in repository.weights(_TABLES):
        try:
            with safetensors.safe_open(path, framework="np") as file:
                for ending in _TABLES:
                    for name in file.keys():  # noqa: SIM118
                        if f".{name}".endswith(f".{ending}"):
                            return file.get_tensor(name).astype(np.float32, copy=False)
        except safetensors.SafetensorError as error:
            raise KimCNNError(f"{path} is damaged ({error}). Delete it and try again.") from error
    raise KimCNNError(
        f"An embedding table's name ends in one of {', '.join(_TABLES)}; {repository.folder} has "
        "none. Choose a text model."
    )


def _principal_components(table: np.ndarray, dimensions: int) -> np.ndarray:
    table -= table.mean(axis=0)
    if table.shape[1] <= dimensions:
        return table
    _, axes = np.linalg.eigh((table.T @ table).astype(np.float64))
    return table @ axes[:, ::-1][:, :dimensions].astype(np.float32)
