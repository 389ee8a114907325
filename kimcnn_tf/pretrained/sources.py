"""Loading word vectors from the source that `--vectors` names, and ordering them by word id."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kimcnn_tf.config import (
    DEFAULT_VECTORS,
    EMBEDDING_RANGE,
    OFF,
    PAD,
    UNKNOWN,
    VECTOR_STD,
    Settings,
)
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.pretrained.downloads import Repository, check_reachable
from kimcnn_tf.pretrained.embedding_table import TABLE_NAMES, TOKENIZER_FILE, hub_vectors
from kimcnn_tf.pretrained.vector_files import (
    Pretrained,
    VectorRequest,
    read_vectors,
    select_vectors,
)
from kimcnn_tf.progress import logger

log = logger(__name__)


CORPUS = "corpus"  # the source that trains word2vec on the training texts
WORD2VEC_TOKENS = 5_000_000  # a small corpus is repeated until word2vec has seen about this many
MAX_WORD2VEC_EPOCHS = 5  # gensim's default


@dataclass(frozen=True)
class Corpus:
    """The tokenized texts that `corpus` vectors are trained on. It can be iterated many times.

    Attributes:
        sentences: Returns the tokens of each text, from the start each time that it is called.
        min_count: A word that occurs less often gets no vector.
        max_words: The most words that get a vector.
    """

    sentences: Callable[[], Iterable[list[str]]]
    min_count: int
    max_words: int
    seed: int

    def __iter__(self) -> Iterator[list[str]]:
        return iter(self.sentences())


def load_vectors(source: str, request: VectorRequest, corpus: Corpus) -> Pretrained:
    """Load the requested word vectors.

    Args:
        source: A file, hf:REPO, hf:FOLDER, gensim:NAME, pickle:PATH or `corpus`.
        corpus: The training texts. They are read only for `corpus` vectors.

    Raises:
        UnavailableError: If the source cannot be had. No other takes its place, since a run that
            nobody watches would then publish a worse model.
    """
    scheme, _, name = source.partition(":")
    if scheme == "hf":
        with suggesting_corpus():
            return hub_vectors(source, request)

    if source == CORPUS:
        vectors = _train_word2vec(corpus, request.dimensions)
    elif scheme == "pickle":
        vectors = select_vectors(_unpickle(_existing_file(name)), np.asarray, request)
    elif scheme == "gensim":
        vectors = read_vectors(_download_from_gensim(name), request)
    else:
        vectors = read_vectors(_existing_file(source), request)
    _require_a_known_word(source, vectors, request)
    if source == CORPUS:
        return Pretrained(source=source, vectors=vectors, frequent=[])
    frequent = list(vectors)[: request.reserve]  # files go from the most frequent word down
    return Pretrained(source=source, vectors=vectors, frequent=frequent, listed=vectors.keys())


def fetch_default_vectors() -> None:
    """Download the default vectors' files unless they are cached, or raise `UnavailableError`."""
    repository = Repository.open(DEFAULT_VECTORS)
    repository.file(TOKENIZER_FILE)
    repository.weights(TABLE_NAMES)


@contextlib.contextmanager
def suggesting_corpus() -> Iterator[None]:
    """Add to a failed download's error that `corpus` vectors need none."""
    try:
        yield
    except UnavailableError as error:
        raise UnavailableError(
            f"{error} To learn less accurate word vectors from the training texts instead, pass "
            f'--vectors {CORPUS}, or vectors="{CORPUS}" in Python.'
        ) from error


def _require_a_known_word(
    source: str, vectors: dict[str, np.ndarray], request: VectorRequest
) -> None:
    """Refuse vectors that cover none of the data's words, such as those of another language."""
    # Every source has punctuation, whatever its language, so only words with a letter count.
    with_letters = [word for word in request.words if any(map(str.isalpha, word))]
    if not any(word in vectors for word in with_letters or request.words):
        raise KimCNNError(
            f"{source} has no vector for any word of the texts. Choose vectors in the language "
            "of the texts."
        )


def _existing_file(name: str) -> Path:
    """Return the path of a file that the user named, which must exist."""
    path = Path(name).expanduser()
    if not path.is_file():
        raise KimCNNError(
            f"vectors must be a file, gensim:NAME, hf:REPO or corpus; there is no file {name!r}. "
            "Put the file there, or correct the path."
        )
    return path


# gensim takes a second to import, so each function below imports it only when called.


def _download_from_gensim(name: str) -> Path:
    """Return the path of a gensim-data release, downloading it the first time."""
    from gensim import downloader

    path = Path(downloader.BASE_DIR) / name / f"{name}.gz"
    if path.is_file():
        return path
    log.warning("Downloading gensim:%s. Later runs will use the cached copy.", name)
    try:
        check_reachable(downloader.DATA_LIST_URL)
        with contextlib.redirect_stdout(sys.stderr):  # gensim prints its progress
            # Without return_path, gensim would run a script that it has just downloaded.
            return Path(downloader.load(name, return_path=True))
    except Exception as error:  # gensim raises bare Exception for a wrong checksum
        raise UnavailableError(
            f"gensim:{name} could not be downloaded ({type(error).__name__}). Check the name and "
            f"the network, or save that release of github.com/piskvorky/gensim-data as {path}."
        ) from error


def _unpickle(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Return each word and vector of a gensim pickle. Opening it can run any code that it holds."""
    from gensim.models import KeyedVectors

    try:
        loaded = KeyedVectors.load(str(path), mmap="r")
        keyed = getattr(loaded, "wv", loaded)  # a whole Word2Vec or FastText model has them in wv
        return zip(map(str, keyed.index_to_key), keyed.vectors, strict=True)
    except Exception as error:  # unpickling can raise anything
        raise KimCNNError(
            f"{path} is not a KeyedVectors pickle ({error}). If it is a word2vec, GloVe or "
            "fastText file, pass it without the pickle: prefix."
        ) from error


def _train_word2vec(corpus: Corpus, dimensions: int) -> dict[str, np.ndarray]:
    """Train skip-gram vectors on the corpus, and return them centred and of equal length."""
    from gensim.models import Word2Vec

    model = Word2Vec(
        vector_size=dimensions,
        min_count=corpus.min_count,
        max_final_vocab=corpus.max_words,
        sg=1,
        seed=corpus.seed,
        workers=1,  # with more, the same seed would give other vectors
    )
    model.build_vocab(corpus)
    if len(model.wv) < 2:
        raise KimCNNError(
            "Learning word vectors from the training texts needs at least 2 distinct words; got "
            f"{len(model.wv)}. Use --mode rand, which needs no vectors."
        )
    epochs = int(np.clip(WORD2VEC_TOKENS // model.corpus_total_words, 1, MAX_WORD2VEC_EPOCHS))
    model.train(corpus, total_examples=model.corpus_count, epochs=epochs)
    # In a small corpus, the component that all vectors share would hide their differences.
    vectors = model.wv.vectors - model.wv.vectors.mean(axis=0)
    vectors *= VECTOR_STD / np.sqrt(np.mean(vectors**2, axis=1, keepdims=True))
    return dict(zip(model.wv.index_to_key, vectors, strict=True))


def embedding_matrix(
    vocabulary: Sequence[str], pretrained: Pretrained | None, dimensions: int, settings: Settings
) -> np.ndarray:
    """Return a row for each word: its pretrained vector, or else a random or zero one.

    Args:
        vocabulary: The words in the order of their ids.
        pretrained: The pretrained vectors, or None to make every word's vector random.
        dimensions: The width of the matrix if there are no pretrained vectors to decide it.
        settings: `vector_std` rescales the pretrained vectors, `missing_vectors` says what a word
            without one gets, and `seed` seeds the random ones.

    Returns:
        [num_words, dimensions] in float32. The rows of padding and of the unknown word are zero.
    """
    vectors: dict[str, np.ndarray] = {}
    if pretrained and pretrained.vectors:
        vectors = pretrained.vectors
        dimensions = len(next(iter(vectors.values())))

    matrix = np.zeros((len(vocabulary), dimensions), np.float32)
    found_ids = [word_id for word_id, word in enumerate(vocabulary) if word in vectors]
    for word_id in found_ids:
        matrix[word_id] = vectors[vocabulary[word_id]]

    # The standard deviation, about zero, of the pretrained rows. It is 0 if there are none.
    num_values = max(len(found_ids), 1) * dimensions
    std = float(np.sqrt(np.vdot(matrix, matrix) / num_values))
    if std > 0 and settings.vector_std != OFF:
        matrix *= settings.vector_std / std
        std = settings.vector_std

    # A matrix of nothing but zeros could not learn, so "zeros" needs some pretrained rows.
    if settings.missing_vectors == "zeros" and found_ids:
        return matrix

    limit = EMBEDDING_RANGE
    if settings.missing_vectors == "matched" and std > 0:
        limit = std * 3**0.5  # U[-a, a] has the variance a² / 3
    missing_ids = np.setdiff1d(np.arange(len(vocabulary)), [PAD, UNKNOWN, *found_ids])
    rng = np.random.default_rng(settings.seed)
    matrix[missing_ids] = rng.uniform(-limit, limit, (len(missing_ids), dimensions))
    return matrix
