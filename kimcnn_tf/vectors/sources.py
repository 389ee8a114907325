"""What a `--vectors` value means."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kimcnn_tf.config import DEFAULT_VECTORS, VECTOR_STD
from kimcnn_tf.download import check_reachable
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.hub import Repository
from kimcnn_tf.progress import logger
from kimcnn_tf.vectors.files import read_vectors, select
from kimcnn_tf.vectors.hub import TOKENIZER, hub_vectors
from kimcnn_tf.vectors.request import VectorRequest

log = logger(__name__)

CORPUS = "corpus"
CORPUS_TOKENS = 5_000_000  # small corpora are read again until word2vec has seen about this many


@dataclass(frozen=True)
class Pretrained:
    source: str
    vectors: dict[str, np.ndarray]
    frequent: list[str]  # the source's own commonest words, whatever was asked for
    revision: str | None = None  # of a transformer


@dataclass(frozen=True)
class Corpus:
    """The texts that `corpus` vectors are learnt from."""

    sentences: Callable[[], Iterable[list[str]]]
    min_count: int
    max_words: int
    seed: int

    def __iter__(self) -> Iterator[list[str]]:
        return iter(self.sentences())


def load_vectors(source: str | None, wanted: VectorRequest, corpus: Corpus) -> Pretrained:
    """Only the default, None, is ever replaced when it cannot be had."""
    if source is None:
        try:
            return load_vectors(DEFAULT_VECTORS, wanted, corpus)
        except UnavailableError as error:
            log.warning("%s\nLearning vectors from the training texts instead (corpus).", error)
            source = CORPUS

    kind, _, name = source.partition(":")
    if kind == "hf":
        repository = Repository.open(source, TOKENIZER)
        return Pretrained(source, *hub_vectors(repository, wanted), repository.revision)
    if source == CORPUS:
        vectors = _learn(corpus, wanted.dimensions)
    elif kind == "pickle":
        vectors = select(_unpickle(_existing(name)), np.asarray, wanted)
    else:
        vectors = read_vectors(_download(name) if kind == "gensim" else _existing(source), wanted)
    # Punctuation is in every file, whatever its language.
    words = [word for word in wanted.words if any(map(str.isalpha, word))] or wanted.words
    if not any(word in vectors for word in words):
        raise KimCNNError(
            f"{source} has no vector for any word of the texts. Choose other vectors."
        )
    return Pretrained(source, vectors, list(vectors)[: wanted.reserve])


def _existing(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.is_file():
        raise KimCNNError(
            f"vectors must be a file, gensim:NAME, hf:REPO or corpus; there is no file {name!r}. "
            "Put the file there, or correct the path."
        )
    return path


# gensim takes a second to import, so only the sources that need it do.


def _download(name: str) -> Path:
    from gensim import downloader

    path = Path(downloader.BASE_DIR) / name / f"{name}.gz"
    if path.is_file():
        return path
    log.warning("Downloading gensim:%s, once", name)
    try:
        check_reachable(downloader.DATA_LIST_URL)
        with contextlib.redirect_stdout(sys.stderr):
            # Without return_path, gensim would run a script that it has just downloaded.
            return Path(downloader.load(name, return_path=True))
    except Exception as error:  # gensim raises bare Exception for a wrong checksum
        raise UnavailableError(
            f"gensim:{name} cannot be had ({type(error).__name__}). Check the name, "
            f"or save that release of github.com/piskvorky/gensim-data as {path}."
        ) from error


def _unpickle(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    from gensim.models import KeyedVectors

    try:
        loaded = KeyedVectors.load(str(path), mmap="r")
        vectors = getattr(loaded, "wv", loaded)  # a whole Word2Vec or FastText model holds them
        return zip(map(str, vectors.index_to_key), vectors.vectors, strict=True)
    except Exception as error:  # unpickling can raise anything
        raise KimCNNError(
            f"{path} is not a KeyedVectors pickle ({error}). Pass a text or binary file without "
            "the pickle: prefix."
        ) from error


def _learn(corpus: Corpus, dimensions: int) -> dict[str, np.ndarray]:
    from gensim.models import Word2Vec

    model = Word2Vec(
        vector_size=dimensions,
        min_count=corpus.min_count,
        max_final_vocab=corpus.max_words,
        sg=1,
        seed=corpus.seed,
        workers=1,  # more would not be repeatable
    )
    model.build_vocab(corpus)
    if len(model.wv) < 2:
        raise KimCNNError("corpus vectors need at least 2 distinct words. Use --mode rand.")
    epochs = int(np.clip(CORPUS_TOKENS // model.corpus_total_words, 1, 5))
    model.train(corpus, total_examples=model.corpus_count, epochs=epochs)
    # What all the vectors share would drown their differences in a small corpus.
    vectors = model.wv.vectors - model.wv.vectors.mean(axis=0)
    vectors *= VECTOR_STD / np.sqrt(np.mean(vectors**2, axis=1, keepdims=True))
    return dict(zip(model.wv.index_to_key, vectors, strict=True))
