"""Running a pretrained sentence encoder or classifier, with a cache of its outputs on disk."""

import contextlib
import functools
import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.pretrained.downloads import Repository, cache_folder
from kimcnn_tf.progress import logger, progress_bar
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.teachers.loading import (
    MODULES_FILE,
    SentenceEncoder,
    SequenceClassifier,
    require_teacher_extra,
)
from kimcnn_tf.text.texts import to_bytes, without_surrogates

log = logger(__name__)

MAX_CHARACTERS = 2500  # of a text; a transformer's limit on tokens is reached before this

CONFIG_FILE = "config.json"
# transformers loads a model without any of these, and then reads every word as unknown.
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
UNNAMED_CLASS_PREFIX = "LABEL_"  # transformers calls classes without names LABEL_0, LABEL_1, ...
DEFAULT_NUM_CLASSES = 2  # transformers leaves two unnamed classes out of the config
# Part of the cache's name. Change it whenever a text is read otherwise, since its output changes.
READING_RULE = "both-ends-no-special-tokens"
STORED_DTYPE = "<f2"  # little-endian float16, which halves the cache
CACHED_CHUNK_TEXTS = (
    512  # texts between writes to the cache, so that an interrupted run loses little
)
PAIRS_PER_CHUNK = 16  # the same for a zero-shot model, which is far slower
MIN_ANNOUNCED_SECONDS = 20  # a shorter wait needs no estimate
OVERHEAD_CHARACTERS = 10  # a text's special tokens take about as long as this many characters

LOCK_TIMEOUT_SECONDS = 60  # another run may be writing to the same file


def truncate(text: str) -> str:
    """Return a text, or the two ends of a long one. Tokenizers refuse a lone surrogate."""
    text = text.strip()
    if len(text) > MAX_CHARACTERS:
        half = (MAX_CHARACTERS - 1) // 2
        text = f"{text[:half]} {text[-half:]}"
    return without_surrogates(text)


class Transformer:
    """A pretrained model with cached outputs. It is loaded only when a text is not in the cache.

    Attributes:
        source: hf:REPO, hf:REPO@REVISION or hf:FOLDER.
        classes: The class names of a fine-tuned classifier, or None for a sentence encoder.
        output: A classifier's output layer.
    """

    def __init__(self, source: str) -> None:
        require_teacher_extra()
        self.source = source
        self.repository = Repository.open(source)
        try:
            config = _read_config(self.repository)
            self.classes = _class_names(config)
        except (json.JSONDecodeError, UnicodeDecodeError, AttributeError) as error:
            raise KimCNNError(
                f"The {CONFIG_FILE} of {source} is damaged. Download it again."
            ) from error
        _require_tokenizer(self.repository, source)
        has_sigmoids = config.get("problem_type") == "multi_label_classification"
        self.output = Output.SIGMOID if has_sigmoids else Output.SOFTMAX
        self._cache = OutputCache(f"{self.repository.fingerprint}-{READING_RULE}")

    def outputs(self, texts: Sequence[str], hypothesis: str | None = None) -> np.ndarray:
        """Return a row for each text: a classifier's logits, or an encoder's vector of length 1.

        A model of natural language inference reads a `hypothesis` after each text.
        """
        texts = [truncate(text) for text in texts]
        keys = [_cache_key(text, hypothesis) for text in texts]
        outputs = self._cache.get(keys)
        uncached = {key: text for key, text in zip(keys, texts, strict=True) if key not in outputs}
        if uncached:
            self._fill_cache(list(uncached.values()), hypothesis)
            # The cache rounds its values. Reading them back makes a first run equal a second.
            outputs |= self._cache.get(list(uncached))
        return np.array([np.frombuffer(outputs[key], STORED_DTYPE) for key in keys], np.float32)

    def _fill_cache(self, texts: list[str], hypothesis: str | None) -> None:
        """Run the model on the texts, and store its outputs a chunk at a time."""
        # Texts of similar length share a chunk, which saves padding. The chunks are shuffled so
        # that the first, from which the time is estimated, is not always the shortest.
        size = PAIRS_PER_CHUNK if hypothesis else CACHED_CHUNK_TEXTS
        by_length = sorted(texts, key=len)
        chunks = [by_length[start : start + size] for start in range(0, len(texts), size)]
        order = np.random.default_rng(0).permutation(len(chunks))
        model = self._model  # loaded before the clock starts
        start = time.monotonic()
        with progress_bar("teacher", len(texts), "text") as bar:
            for index in order:
                chunk = chunks[index]
                with self._reporting_failure("run"):
                    rows = model(chunk, hypothesis).astype(STORED_DTYPE)
                keys = [_cache_key(text, hypothesis) for text in chunk]
                self._cache.put(keys, [row.tobytes() for row in rows])
                bar.update(len(chunk))
                if index == order[0] and not hypothesis:
                    _announce_duration(texts, chunk, time.monotonic() - start)

    @functools.cached_property
    def _model(self) -> Any:
        kind = SequenceClassifier if self.classes else SentenceEncoder
        with self._reporting_failure("loaded"):
            return kind(self.repository.folder)

    @contextlib.contextmanager
    def _reporting_failure(self, action: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # each architecture fails in its own way
            first_line = str(error).partition("\n")[0]
            raise KimCNNError(
                f"{self.source} cannot be {action} as a teacher ({first_line:.200}). Choose a text "
                "model that has safetensors weights and needs no custom code."
            ) from error


def _cache_key(text: str, hypothesis: str | None) -> str:
    return text if hypothesis is None else f"{text}\0{hypothesis}"


def _read_config(repository: Repository) -> dict[str, Any]:
    """Return a model's config, after downloading its weights so that a failure shows early."""
    has_only_modules = repository.has(MODULES_FILE) and not repository.has(CONFIG_FILE)
    if has_only_modules:  # as a static model may; their weights are among the small files
        return {}
    config = json.loads(repository.file(CONFIG_FILE).read_bytes())
    repository.weights()
    return config


def _require_tokenizer(repository: Repository, source: str) -> None:
    if not any(repository.has(f"**/{pattern}") for pattern in TOKENIZER_FILES):
        raise UnavailableError(
            f"A teacher needs its tokenizer, and {source} has no tokenizer.json or vocabulary in "
            f"{repository.folder}. Run again with a network, or put the missing files there."
        )


def _class_names(config: dict[str, Any]) -> list[str] | None:
    """Return the class names in a model's config, or None if the model is not a classifier."""
    architectures = config.get("architectures") or ()
    if not any("ForSequenceClassification" in name for name in architectures):
        return None
    names = config.get("id2label", {})
    num_classes = len(names) or DEFAULT_NUM_CLASSES
    return [names.get(str(i), f"{UNNAMED_CLASS_PREFIX}{i}") for i in range(num_classes)]


def _announce_duration(texts: list[str], first_chunk: list[str], chunk_seconds: float) -> None:
    """Tell the user how long all the texts will take, judging by the first chunk."""
    seconds = chunk_seconds * _cost(texts) / _cost(first_chunk)
    if seconds > MIN_ANNOUNCED_SECONDS:
        log.info(
            f"The teacher needs about {seconds / 60:.1f} minutes for {len(texts):,} texts that it "
            "has not read before. Lower --teacher-budget to wait less."
        )


def _cost(texts: list[str]) -> int:
    """Estimate the work of reading the texts, in characters."""
    return sum(len(text) + OVERHEAD_CHARACTERS for text in texts)


class OutputCache:
    """The outputs of one model, which `fingerprint` names, in an SQLite file.

    The keys are digests, so the user's texts are never written to the cache.
    """

    def __init__(self, fingerprint: str) -> None:
        self.path = cache_folder() / "teachers" / f"{fingerprint}.sqlite"

    def get(self, texts: Sequence[str]) -> dict[str, bytes]:
        """Return the output for each of the texts that is in the cache."""
        query = "SELECT value FROM outputs WHERE key = ?"
        outputs = {}
        with self._transaction() as database:
            for text in texts:
                row = database.execute(query, [_key(text)]).fetchone()
                if row is not None:
                    (outputs[text],) = row
        return outputs

    def put(self, texts: Sequence[str], outputs: Sequence[bytes]) -> None:
        """Store each text's output. A text that is already cached keeps its own."""
        rows = zip(map(_key, texts), outputs, strict=True)
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Open the database, creating it if needed, and commit and close it afterwards."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS)
            with contextlib.closing(database), database:
                database.execute("CREATE TABLE IF NOT EXISTS outputs (key PRIMARY KEY, value)")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise KimCNNError(
                f"The teacher's cache {self.path} cannot be used ({error}). Delete it, or set "
                "XDG_CACHE_HOME to a writable folder with free space."
            ) from error


def _key(text: str) -> bytes:
    return hashlib.blake2b(to_bytes(text), digest_size=16).digest()
