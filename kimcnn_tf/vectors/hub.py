"""Word vectors from a transformer's input embedding table. The transformer itself never runs."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from pathlib import Path

import huggingface_hub
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors
import tokenizers

from kimcnn_tf.config import VECTOR_STD
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.vectors.wanted import Wanted

log = logging.getLogger(__name__)

_TABLES = ("word_embeddings.weight", "wte.weight", "embed_tokens.weight", "shared.weight")


def hub_vectors(repo: str, wanted: Wanted) -> tuple[dict[str, np.ndarray], list[str]]:
    """The vectors of the wanted words and of the frequent ones, and the latter.

    A word's vector is the sum of its pieces' rows. All get one length, since in these tables
    length follows frequency more than meaning.
    """
    pieces = _Pieces(_fetch(repo, "tokenizer.json"))
    table = _principal_components(_read_table(_fetch(repo, "model.safetensors")), wanted.dimensions)
    frequent = list(dict.fromkeys(map(wanted.spell, pieces.whole_words())))[: wanted.reserve]
    words = list({*frequent, *wanted.words})
    # Our words are lower case, but a cased model may know only "Paris" or "DVD" in one piece.
    spellings = [pieces.split(map(case, words)) for case in (str, str.capitalize, str.upper)]
    vectors = {}
    for word, *options in zip(words, *spellings, strict=True):
        ids = next((ids for ids in options if len(ids) == 1), options[0])
        # Outside its languages a model spells letter by letter, or byte by byte: no meaning.
        if ids and (word.isascii() or len(ids) <= (len(word) + 1) // 2):
            vector = table[ids].sum(axis=0)
            vectors[word] = vector * (VECTOR_STD / np.sqrt(np.mean(vector**2) + 1e-20))
    return vectors, [word for word in frequent if word in vectors]


class _Pieces:
    """A model's own tokenizer."""

    def __init__(self, path: Path) -> None:
        try:
            self.tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower type
            raise KimCNNError(f"{path} is damaged ({error}). Download it again.") from error
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.special = set(self.tokenizer.get_added_tokens_decoder())
        ids = range(self.tokenizer.get_vocab_size())
        self.texts = [self.tokenizer.decode([i]).strip() for i in ids]

    def split(self, words: Iterable[str]) -> list[list[int]]:
        """Each word's pieces, or none if one of them is unknown."""
        # After a space, as in running text; a clitic follows its word directly.
        texts = [word if word.startswith("'") else f" {word}" for word in words]
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        known = (e.ids if self.special.isdisjoint(e.ids) else [] for e in encodings)
        return [[i for i in ids if self.texts[i]] for ids in known]

    def whole_words(self) -> list[str]:
        """The words that are one piece, in the vocabulary's order: roughly by frequency."""
        words = [text for text in self.texts if text.isalpha()]
        pairs = zip(words, self.split(words), strict=True)
        return [word.lower() for word, ids in pairs if len(ids) == 1]


def _fetch(repo: str, name: str) -> Path:
    if (Path(repo) / name).is_file():
        return Path(repo) / name
    try:
        cached = huggingface_hub.try_to_load_from_cache(repo, name)
        if isinstance(cached, str):
            return Path(cached)
        log.info("Downloading %s of %s, once", name, repo)
        return Path(huggingface_hub.hf_hub_download(repo, name))
    except Exception as error:  # the hub's client and its HTTP library share no base class
        raise UnavailableError(
            f"{name} of {repo} cannot be had from huggingface.co ({type(error).__name__}). "
            "Put its tokenizer.json and model.safetensors in a folder and pass hf:FOLDER."
        ) from error


def _read_table(path: Path) -> np.ndarray:
    try:
        with safetensors.safe_open(path, framework="np") as file:
            names = [name for name in file.keys() if name.endswith(_TABLES)]  # noqa: SIM118
            if names:
                return file.get_tensor(names[0]).astype(np.float32)
    except safetensors.SafetensorError as error:
        raise KimCNNError(f"{path} is damaged ({error}). Delete it and try again.") from error
    raise KimCNNError(
        f"An embedding table's name ends in one of {', '.join(_TABLES)}; {path} has none. "
        "Choose a text model."
    )


def _principal_components(table: np.ndarray, dimensions: int) -> np.ndarray:
    table -= table.mean(axis=0)
    if table.shape[1] <= dimensions:
        return table
    _, axes = np.linalg.eigh((table.T @ table).astype(np.float64))
    return table @ axes[:, ::-1][:, :dimensions].astype(np.float32)
