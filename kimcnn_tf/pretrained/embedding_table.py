"""A transformer's tokenizer and its input embedding table. The transformer itself never runs.

The table has a row for each subword piece. A model of whole words sums the rows of a word's pieces.
"Script" here means a writing system, such as Hangul or Cyrillic.
"""

import contextlib
import functools
import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (lets NumPy read bfloat16)
import numpy as np
import safetensors
import scipy.sparse
import tokenizers

from kimcnn_tf.config import VECTOR_STD
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.pretrained.downloads import Repository, cache_folder
from kimcnn_tf.pretrained.vector_files import Pretrained, VectorRequest
from kimcnn_tf.writing import atomic_write

REPLACEMENT_CHARACTER = "\ufffd"  # what some of a character's bytes decode to
_INNER_MARKER = "##"  # with which WordPiece begins a piece inside a word

TOKENIZER_FILE = "tokenizer.json"
# How the name of the embedding table ends in each family of models, in the order of preference.
TABLE_NAMES = (
    "word_embeddings.weight",
    "tok_embeddings.weight",
    "embed_tokens.weight",
    "wte.weight",
    "shared.weight",
    "embedding.weight",
    "embeddings",
)
EPSILON = 1e-20  # keeps a vector of zeros from being divided by zero

MIN_SCRIPT_PIECES = 200  # a model knows a script if it has this many pieces of several letters
MIN_SCRIPT_WORDS = 100  # a script's characters are words if the data has this many of them alone


class SubwordTokenizer:
    """A pretrained model's own tokenizer, applied to single words.

    Attributes:
        num_pieces: The size of its vocabulary.
        special_ids: The ids of its added tokens, such as [UNK] and [CLS].
        piece_text: Returns the text of the piece with an id, without surrounding space.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower type
            raise KimCNNError(f"{path} is damaged ({error}). Download it again.") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.num_pieces = self._tokenizer.get_vocab_size()
        self.special_ids = set(self._tokenizer.get_added_tokens_decoder())
        self.piece_text = functools.cache(self._decode)

    def split(self, words: Iterable[str]) -> list[list[int]]:
        """Return each word's piece ids, or an empty list if any of its pieces is unknown."""
        texts = [_as_in_running_text(word) for word in words]
        splits = []
        for encoding in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False):
            if self.special_ids.isdisjoint(encoding.ids):
                # A piece that is only the space before the word says nothing about it.
                splits.append([i for i in encoding.ids if self.piece_text(i)])
            else:
                splits.append([])
        return splits

    def split_in_best_case(self, words: Sequence[str]) -> list[list[int]]:
        """Split each word, preferring a letter case in which it is a single piece.

        Our words are in lower case, but a cased model may know only "Paris" or "DVD" whole.
        """
        as_written = self.split(words)
        capitalized = self.split(word.capitalize() for word in words)
        upper_case = self.split(word.upper() for word in words)
        best = []
        for plain, title, upper in zip(as_written, capitalized, upper_case, strict=True):
            single_pieces = (ids for ids in (plain, title, upper) if len(ids) == 1)
            best.append(next(single_pieces, plain))
        return best

    def piece_texts(self) -> list[str]:
        """Return each piece's text by id, or "" for an added token or a part of a letter."""
        # The table need not have a row for an added token.
        id_lists = [[] if i in self.special_ids else [i] for i in range(self.num_pieces)]
        decoded = self._tokenizer.decode_batch(id_lists)
        return [
            "" if REPLACEMENT_CHARACTER in text else text.strip().removeprefix(_INNER_MARKER)
            for text in decoded
        ]

    def splits_a_character(self, piece_ids: list[int]) -> bool:
        """Return whether any of the pieces holds only some of a character's bytes."""
        return any(REPLACEMENT_CHARACTER in self.piece_text(i) for i in piece_ids)

    def _decode(self, piece_id: int) -> str:
        return self._tokenizer.decode([piece_id]).strip()


def _as_in_running_text(word: str) -> str:
    """Put a space before a word, unless it is a clitic such as 's, which follows directly."""
    if word.startswith("'"):
        return word
    return f" {word}"


def load_table(repository: Repository, tokenizer: SubwordTokenizer, dimensions: int) -> np.ndarray:
    """Return the table [pieces, dimensions], centred and reduced by PCA. It is cached on disk."""
    path = _cache_path(repository, f"{dimensions}.npy")
    with contextlib.suppress(OSError, ValueError, EOFError):  # missing or damaged
        return np.asarray(np.load(path, mmap_mode="r"))
    table = _read_table(repository)
    ordinary_ids = set(range(tokenizer.num_pieces)) - tokenizer.special_ids
    if max(ordinary_ids, default=0) >= len(table):
        raise KimCNNError(
            "An embedding table needs a row for each token of its tokenizer; the model in "
            f"{repository.folder} has {len(table):,} rows and {tokenizer.num_pieces:,} tokens. "
            f"Use the {TOKENIZER_FILE} that came with the weights."
        )
    table = _principal_components(table, dimensions)
    # A cache that cannot be written only costs time.
    with contextlib.suppress(KimCNNError), atomic_write(path) as file:
        np.save(file, table)
    return table


def cached(repository: Repository, name: str, compute: Callable[[], Any]) -> Any:
    """Return JSON values that depend on the model alone, from the disk if they are cached."""
    path = _cache_path(repository, f"{name}.json")
    with contextlib.suppress(OSError, ValueError):  # missing or damaged
        return json.loads(path.read_bytes())
    values = compute()
    with contextlib.suppress(KimCNNError), atomic_write(path) as file:
        file.write(json.dumps(values).encode())
    return values


def _cache_path(repository: Repository, name: str) -> Path:
    return cache_folder() / "vectors" / f"{repository.revision}-{name}"


def sum_pieces(piece_ids: Sequence[Sequence[int]], table: np.ndarray) -> np.ndarray:
    """Return [words, dimensions]: the sum of each word's rows of the table, rescaled.

    All vectors get the same length, since in these tables length follows frequency more than
    meaning.
    """
    columns = np.array([i for ids in piece_ids for i in ids], int)
    ones = np.ones(len(columns), np.float32)
    row_starts = np.cumsum([0] + [len(ids) for ids in piece_ids])
    counts = scipy.sparse.csr_array((ones, columns, row_starts), shape=(len(piece_ids), len(table)))
    vectors = counts @ table
    mean_squares = np.einsum("ij,ij->i", vectors, vectors) / vectors.shape[1]
    scales = VECTOR_STD / np.sqrt(mean_squares + EPSILON)
    vectors *= scales[:, None]
    return vectors


def _read_table(repository: Repository) -> np.ndarray:
    """Return the input embedding table, [num_pieces, width], without reading other tensors."""
    for path in repository.weights(TABLE_NAMES):
        try:
            with safetensors.safe_open(path, framework="np") as file:
                name = _find_table(file.keys())
                if name is not None:
                    return file.get_tensor(name).astype(np.float32, copy=False)
        except safetensors.SafetensorError as error:
            raise KimCNNError(f"{path} is damaged ({error}). Delete it and try again.") from error
    raise KimCNNError(
        f"The model in {repository.folder} has no embedding table: no tensor's name ends in one of "
        f"{', '.join(TABLE_NAMES)}. Choose a text model."
    )


def _find_table(tensor_names: list[str]) -> str | None:
    """Return the name of the embedding table, or None if it is not among these tensors."""
    for ending in TABLE_NAMES:
        for name in tensor_names:
            if name == ending or name.endswith(f".{ending}"):
                return name
    return None


def _principal_components(table: np.ndarray, dimensions: int) -> np.ndarray:
    """Centre the table in place, and reduce it by PCA if it is wider than `dimensions`."""
    table -= table.mean(axis=0)
    if table.shape[1] <= dimensions:
        return table
    _, eigenvectors = np.linalg.eigh((table.T @ table).astype(np.float64))
    by_falling_variance = eigenvectors[:, ::-1]
    return table @ by_falling_variance[:, :dimensions].astype(np.float32)


class _KnownWords(NamedTuple):
    """What depends on the model alone, and not on the data. It is cached on disk."""

    whole_words: dict[str, list[int]]  # the ids of words that are one piece, roughly by frequency
    known_scripts: list[str]


def hub_vectors(source: str, request: VectorRequest) -> Pretrained:
    """Build vectors for the requested words and for the model's most frequent ones."""
    repository = Repository.open(source)
    tokenizer = SubwordTokenizer(repository.file(TOKENIZER_FILE))
    table = load_table(repository, tokenizer, request.dimensions)
    known = _KnownWords(*cached(repository, "words", lambda: _known_words(tokenizer)))
    frequent = _frequent_words(known, request)
    words = list(dict.fromkeys([*frequent, *request.words]))
    # The token "işik" must find the whole word "ışık". A word that is spelt as the token wins.
    respelt = {request.spell(word): ids for word, ids in known.whole_words.items()}
    known = known._replace(whole_words=respelt | known.whole_words)
    piece_ids = _split_words(words, tokenizer, known)
    vectors = dict(zip(piece_ids, sum_pieces(list(piece_ids.values()), table), strict=True))
    return Pretrained(
        source=source,
        revision=repository.revision,
        vectors=vectors,
        frequent=[word for word in frequent if word in vectors],
        listed={word for word, ids in piece_ids.items() if len(ids) == 1 or word in respelt},
    )


def _frequent_words(known: _KnownWords, request: VectorRequest) -> list[str]:
    """Return the model's first `request.reserve` whole words.

    Some vocabularies open with every character of every script. A character beyond ASCII is kept
    only if the data uses that script's characters as words, as Chinese does.
    """
    num_characters = Counter(_script(word) for word in request.words if len(word) == 1)
    frequent = []
    for word in dict.fromkeys(map(request.spell, known.whole_words)):
        if len(word) > 1 or word.isascii() or num_characters[_script(word)] >= MIN_SCRIPT_WORDS:
            frequent.append(word)
    return frequent[: request.reserve]


def _split_words(
    words: list[str], tokenizer: SubwordTokenizer, known: _KnownWords
) -> dict[str, list[int]]:
    """Return the piece ids of each word whose pieces carry meaning.

    Outside its languages a model spells letter by letter, or byte by byte. The sum of such pieces
    means nothing, so those words are left out.
    """
    whole_words = known.whole_words
    piece_ids = {word: whole_words[word] for word in words if word in whole_words}
    others = [word for word in words if word not in whole_words]
    for word, ids in zip(others, tokenizer.split_in_best_case(others), strict=True):
        if not ids:
            continue
        in_known_script = word.isascii() or (
            _script(word) in known.known_scripts and not tokenizer.splits_a_character(ids)
        )
        has_long_pieces = len(ids) <= (len(word) + 1) // 2  # two letters a piece, or more
        if in_known_script or has_long_pieces:
            piece_ids[word] = ids
    return piece_ids


def _script(word: str) -> str:
    """Return the script of the word's last character beyond ASCII, or "" if it has none.

    That is the first word of the character's Unicode name, so LATIN means accented letters.
    """
    for character in reversed(word):
        if not character.isascii():
            script, _, _ = unicodedata.name(character, "").partition(" ")
            return script
    return ""


def _known_words(tokenizer: SubwordTokenizer) -> _KnownWords:
    """Find the words and the scripts that the model knows."""
    pieces = [tokenizer.piece_text(i) for i in range(tokenizer.num_pieces)]
    alphabetic = [piece for piece in pieces if _is_alphabetic(piece)]
    num_pieces = Counter(_script(piece) for piece in alphabetic if len(piece) > 1)
    known_scripts = [script for script, count in num_pieces.items() if count >= MIN_SCRIPT_PIECES]
    return _KnownWords(_whole_words(alphabetic, tokenizer), known_scripts)


def _is_alphabetic(text: str) -> bool:
    """Return whether the text is letters and combining marks, such as Hindi's vowel signs."""
    return bool(text) and all(unicodedata.category(c).startswith(("L", "M")) for c in text)


def _whole_words(pieces: list[str], tokenizer: SubwordTokenizer) -> dict[str, list[int]]:
    """Return the pieces that can stand alone as a word, in lower case, with their ids."""
    splits = zip(pieces, tokenizer.split(pieces), strict=True)
    words = [piece.lower() for piece, ids in splits if len(ids) == 1]
    best_splits = zip(words, tokenizer.split_in_best_case(words), strict=True)
    return {word: ids for word, ids in best_splits if ids}
