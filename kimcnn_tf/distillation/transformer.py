"""Running a pretrained transformer: a sentence encoder, or a fine-tuned classifier."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import importlib.util
import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kimcnn_tf.distillation.backlog import truncate
from kimcnn_tf.distillation.cache import OutputCache
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.hub import Repository
from kimcnn_tf.progress import logger, progress_bar

log = logger(__name__)

CONFIG_FILE = "config.json"
MODULES_FILE = "modules.json"  # a sentence encoder's list of modules, each in a folder of its own
# transformers loads a model without any of these, and then reads every word as unknown.
TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
UNNAMED_CLASS_PREFIX = "LABEL_"  # transformers calls classes without names LABEL_0, LABEL_1, ...
DEFAULT_NUM_CLASSES = 2  # transformers leaves two unnamed classes out of the config
MAX_TOKENS = 256  # subword tokens of a text, from its start and its end, to bound the time
# Part of the cache's name. Change it whenever a text is cut otherwise, since its output changes.
CUT_RULE = "both-ends"
BATCH_SIZE = 32  # sentence-transformers' own default
CHUNK_SIZE = 512  # texts between writes to the cache, so that an interrupted run loses little
MIN_ANNOUNCED_SECONDS = 20  # a shorter wait needs no estimate
OVERHEAD_CHARACTERS = 10  # a text's special tokens take about as long as this many characters


def require_teacher_extra() -> None:
    """Raise an `UnavailableError` unless the packages that run a transformer are installed."""
    if importlib.util.find_spec("sentence_transformers") is None:
        raise UnavailableError(
            'A teacher needs sentence-transformers. Install it: pip install ".[teacher]"'
        )
    tensorflow_version = _release("tensorflow")
    if tensorflow_version and tensorflow_version < (2, 22) and _release("triton") >= (3, 7):
        raise UnavailableError(
            "A teacher cannot run beside TensorFlow before 2.22 with triton 3.7 or later, which "
            "torch imports: the process would crash. Run: pip install --upgrade tensorflow"
        )


def _release(package: str) -> tuple[int, ...]:
    """Return an installed package's major and minor version, or () if it is not installed."""
    try:
        version = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ()
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


class Transformer:
    """A pretrained model with cached outputs. It is loaded only when a text is not in the cache.

    Attributes:
        source: hf:REPO, hf:REPO@REVISION or hf:FOLDER.
        repository: The model's files.
        classes: The class names of a fine-tuned classifier, or None for a sentence encoder.
        multi_label: Whether it is a classifier that may give a text several classes.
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
        self.multi_label = config.get("problem_type") == "multi_label_classification"
        self._cache = OutputCache(f"{self.repository.fingerprint}-{CUT_RULE}")

    def outputs(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row for each text: a classifier's logits, or an encoder's vector of length 1."""
        texts = [truncate(text) for text in texts]
        outputs = self._cache.get(texts)
        uncached = [text for text in dict.fromkeys(texts) if text not in outputs]
        if uncached:
            self._fill_cache(uncached)
            # The cache rounds its values. Reading them back makes a first run equal a second.
            outputs |= self._cache.get(uncached)
        return np.array([outputs[text] for text in texts], np.float32)

    def _fill_cache(self, texts: list[str]) -> None:
        """Run the model on the texts, and store its outputs a chunk at a time."""
        # Texts of similar length share a chunk, which saves padding. The chunks are shuffled so
        # that the first, from which the time is estimated, is not always the shortest.
        chunks = list(_batched(sorted(texts, key=len), CHUNK_SIZE))
        order = np.random.default_rng(0).permutation(len(chunks))
        model = self._model  # loaded before the clock starts
        start = time.monotonic()
        with progress_bar("teacher", len(texts), "text") as bar:
            for index in order:
                chunk = chunks[index]
                inputs = _cut_to_fit(model, chunk)
                if self.classes:
                    self._cache.put(chunk, _classify(model, inputs))
                else:
                    self._cache.put(chunk, _encode(model, inputs))
                bar.update(len(chunk))
                if index == order[0]:
                    _announce_duration(texts, chunk, time.monotonic() - start)

    @functools.cached_property
    def _model(self) -> Any:
        """Load the model from safetensors, without running any code from its repository."""
        # These take seconds to import, and only a transformer needs them.
        import sentence_transformers
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model_class: Any = sentence_transformers.SentenceTransformer
        if self.classes:
            model_class = sentence_transformers.CrossEncoder
        device = sentence_transformers.util.get_device_name()
        dtype = _fastest_dtype(device)
        try:
            model = model_class(
                str(self.repository.folder),
                device=device,
                trust_remote_code=False,
                local_files_only=True,
                model_kwargs={"use_safetensors": True, "dtype": dtype},
            )
        except Exception as error:  # each architecture fails in its own way
            first_line = str(error).partition("\n")[0]
            raise KimCNNError(
                f"{self.source} cannot be loaded as a teacher ({first_line:.200}). Choose a text "
                "model that has safetensors weights and needs no custom code."
            ) from error
        # A static model, such as model2vec's, has no limit to set: it reads any length quickly.
        with contextlib.suppress(AttributeError):
            model.max_seq_length = min(model.max_seq_length or MAX_TOKENS, MAX_TOKENS)
        return model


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


def _fastest_dtype(device: str) -> Any:
    """Return bfloat16 where the device has it: it is about three times as fast, and as good."""
    import torch

    has_bfloat16 = False
    if device == "cpu" and hasattr(torch.cpu, "get_capabilities"):  # older releases lack it
        capabilities = torch.cpu.get_capabilities()
        has_bfloat16 = bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    elif device.startswith("cuda"):
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if has_bfloat16 else torch.float32


def _cut_to_fit(model: Any, texts: list[str]) -> list[str]:
    """Take the middle out of each text that is too long for the model, which would drop its end."""
    import transformers

    tokenizer = getattr(model, "tokenizer", None)
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):  # a static model's
        return texts
    # An encoder may put a prompt before each text, which takes some of the room.
    prompt = getattr(model, "prompts", {}).get(getattr(model, "default_prompt_name", None), "")

    def cut(text: str) -> str:
        # Characters are cut and not subwords, since not every tokenizer says where those lie.
        kept = text
        half = len(text) // 2
        while half > 0:
            num_tokens = len(tokenizer(prompt + kept, truncation=False)["input_ids"])
            if num_tokens <= model.max_seq_length:
                break
            half = half * model.max_seq_length // num_tokens
            kept = f"{text[:half]} {text[len(text) - half :]}"
        return kept

    return [cut(text) for text in texts]


def _encode(encoder: Any, texts: list[str]) -> np.ndarray:
    """Return a SentenceTransformer's vectors, [num_texts, dimensions]."""
    return encoder.encode(
        texts, normalize_embeddings=True, batch_size=BATCH_SIZE, show_progress_bar=False
    )


def _classify(classifier: Any, texts: list[str]) -> np.ndarray:
    """Return a CrossEncoder's logits for single texts, [num_texts, num_classes]."""
    import torch

    logits = []
    for batch in _batched(texts, BATCH_SIZE):
        inputs = classifier.tokenizer(
            batch,
            padding=True,
            truncation=True,
            max_length=classifier.max_seq_length,
            return_tensors="pt",
        )
        with torch.inference_mode():
            output = classifier.model(**inputs.to(classifier.device))
            logits.append(output.logits.float().cpu().numpy())
    return np.concatenate(logits)


def _batched(texts: list[str], size: int) -> Iterator[list[str]]:
    for start in range(0, len(texts), size):
        yield texts[start : start + size]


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
