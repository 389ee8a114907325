"""A transformer's tokenizer and its input embedding table. The transformer itself never runs.

The table has a row for each subword piece.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (lets NumPy read bfloat16)
import numpy as np
import safetensors
import scipy.sparse
import tokenizers

from kimcnn_tf.config import VECTOR_STD
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.pretrained.downloads import cache_folder
from kimcnn_tf.pretrained.hub import Repository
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
        """Return each piece's text by id, or "" for a special token or a part of a letter."""
        decoded = self._tokenizer.decode_batch([[i] for i in range(self.num_pieces)])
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
