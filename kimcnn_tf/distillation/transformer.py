"""Running a pretrained transformer: a sentence encoder, or a fine-tuned classifier."""

from __future__ import annotations

import functools
import importlib.util
import json
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kimcnn_tf.distillation.backlog import MAX_CHARACTERS
from kimcnn_tf.distillation.cache import Outputs
from kimcnn_tf.errors import KimCNNError, UnavailableError
from kimcnn_tf.hub import Repository
from kimcnn_tf.progress import logger, progress_bar

log = logger(__name__)

MAX_PIECES = 256  # of a text; the rest is not read
BATCH = 32
ROUND = 512  # texts between writes to the cache
WORTH_AN_ESTIMATE = 20  # seconds


def require_extra() -> None:
    if importlib.util.find_spec("sentence_transformers") is None:
        raise UnavailableError(
            'A teacher needs sentence-transformers. Install it: pip install ".[teacher]"'
        )


class Transformer:
    def __init__(self, source: str) -> None:
        require_extra()
        self.source, self.repository = source, Repository.open(source, "config.json")
        self.repository.weights()
        try:
            config = json.loads(self.repository.file("config.json").read_bytes())
            kinds, names = " ".join(config.get("architectures") or ()), config.get("id2label", {})
        except (ValueError, AttributeError) as error:
            raise KimCNNError(f"The config.json of {source} is damaged. Fetch it again.") from error
        self.classes: list[str] | None = None  # those of a classifier
        if "ForSequenceClassification" in kinds:
            self.classes = [names.get(str(i), f"LABEL_{i}") for i in range(len(names) or 2)]
        self.multi_label = config.get("problem_type") == "multi_label_classification"
        self._cache = Outputs(self.repository.revision)

    def outputs(self, texts: Sequence[str]) -> np.ndarray:
        """A classifier's logits, or an encoder's unit vectors. Only new texts cost time."""
        texts = [text.strip()[:MAX_CHARACTERS] for text in texts]
        found = self._cache.get(texts)
        if new := [text for text in dict.fromkeys(texts) if text not in found]:
            self._compute(new)
            found |= self._cache.get(new)  # as rounded, so that a second run is the same
        return np.array([found[text] for text in texts], np.float32)

    def _compute(self, texts: list[str]) -> None:
        # Texts of one length share a round, to spare padding. Shuffled rounds make a fair estimate.
        texts = sorted(texts, key=len)
        rounds = [texts[start : start + ROUND] for start in range(0, len(texts), ROUND)]
        run, start = self._run, time.monotonic()
        with progress_bar("teacher", len(texts), "text") as bar:
            for done, i in enumerate(np.random.default_rng(0).permutation(len(rounds))):
                self._cache.put(rounds[i], run(rounds[i]))
                bar.update(len(rounds[i]))
                if done == 0:
                    seconds = (time.monotonic() - start) * _size(texts) / _size(rounds[i])
                    if seconds > WORTH_AN_ESTIMATE:
                        log.info(
                            f"The teacher reads {len(texts):,} new texts in about "
                            f"{seconds / 60:.1f} minutes (--teacher-budget)."
                        )

    @functools.cached_property
    def _run(self) -> Callable[[list[str]], np.ndarray]:
        import sentence_transformers as library
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # Where the processor has it, bfloat16 is some three times as fast, and teaches as well.
        has_bfloat16 = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
        dtype = torch.bfloat16 if has_bfloat16 else torch.float32
        kind = library.CrossEncoder if self.classes else library.SentenceTransformer
        try:
            model: Any = kind(
                str(self.repository.folder),
                trust_remote_code=False,
                local_files_only=True,
                model_kwargs={"use_safetensors": True, "dtype": dtype},
            )
        except Exception as error:  # each architecture fails in its own way
            raise KimCNNError(
                f"{self.source} cannot be loaded as a teacher ({str(error).splitlines()[0]:.200}). "
                "Choose a text model in safetensors that needs no code of its own."
            ) from error
        model.max_seq_length = min(model.max_seq_length or MAX_PIECES, MAX_PIECES)
        options = {"batch_size": BATCH, "show_progress_bar": False}
        if not self.classes:
            return functools.partial(model.encode, normalize_embeddings=True, **options)

        def logits(texts: list[str]) -> np.ndarray:
            pieces = model.tokenizer(
                texts,
                padding=True,
                truncation=True,
                max_length=model.max_seq_length,
                return_tensors="pt",
            )
            with torch.inference_mode():
                return model.model(**pieces.to(model.device)).logits.float().cpu().numpy()

        return lambda texts: np.concatenate(
            [logits(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)]
        )


def _size(texts: list[str]) -> int:
    return sum(len(text) + 10 for text in texts)  # a text's special pieces cost too
