"""Loading a pretrained transformer whole, without running any code from its repository."""

import contextlib
import importlib.metadata
import importlib.util
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kimcnn_tf.errors import KimCNNError, UnavailableError

MODULES_FILE = "modules.json"  # a sentence encoder's list of modules, each in a folder of its own
MAX_TEACHER_TOKENS = 256  # subword tokens of a text, from its start and its end, to bound the time
BATCH_SIZE = 32  # sentence-transformers' own default
# Before this release, sentence-transformers ran a local folder's code whatever it was told.
MIN_SENTENCE_TRANSFORMERS = (6, 0)
RESERVED_POSITIONS = 2  # RoBERTa and its relatives number their tokens from 2


def require_teacher_extra() -> None:
    """Raise an `UnavailableError` unless the packages that run a transformer are installed."""
    if importlib.util.find_spec("sentence_transformers") is None:
        raise UnavailableError(
            'A teacher needs sentence-transformers. Install it: pip install ".[teacher]"'
        )
    if _release("sentence-transformers") < MIN_SENTENCE_TRANSFORMERS:
        raise UnavailableError(
            "A teacher needs sentence-transformers 6 or later, since earlier ones run any code "
            "that comes with a model. Run: pip install --upgrade sentence-transformers"
        )
    tensorflow_version = _release("tensorflow")
    if tensorflow_version and tensorflow_version < (2, 22) and _release("triton") >= (3, 7):
        raise UnavailableError(
            "A teacher cannot run beside TensorFlow before 2.22 with triton 3.7 or later, which "
            "torch imports: the process would crash. Run: pip install --upgrade tensorflow"
        )


class SentenceEncoder:
    """A `SentenceTransformer`, loaded from a folder's safetensors."""

    def __init__(self, folder: Path) -> None:
        import sentence_transformers  # takes seconds, and only a teacher needs it

        device, dtype = _prepare_torch()
        model = sentence_transformers.SentenceTransformer(
            str(folder),
            device=device,
            trust_remote_code=False,
            local_files_only=True,
            model_kwargs={"use_safetensors": True, "dtype": dtype},
        )
        for module, path in zip(model, _module_folders(folder), strict=False):
            transformer = getattr(module, "auto_model", None)
            if transformer is not None:
                # sentence-transformers does not pass on what transformers says of the loading.
                _load_whole(type(transformer), path, dtype, unused=("pooler.",))
                limit = _max_tokens(transformer.config, model.tokenizer)
                model.max_seq_length = min(model.max_seq_length or limit, limit)
        self.model: Any = model

    def __call__(self, texts: list[str], hypothesis: None = None) -> np.ndarray:
        """Return vectors of length 1, [num_texts, dimensions]."""
        import transformers

        tokenizer = getattr(self.model, "tokenizer", None)
        texts = _break_special_tokens(texts, tokenizer)
        # A static model, such as model2vec's, reads any length quickly.
        if isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
            prompt = self.model.prompts.get(self.model.default_prompt_name, "")
            texts = _cut_to_fit(texts, tokenizer, self.model.max_seq_length, beside=prompt)
        return self.model.encode(
            texts, normalize_embeddings=True, batch_size=BATCH_SIZE, show_progress_bar=False
        )


class SequenceClassifier:
    """A classifier of texts, or of a text and a hypothesis, loaded from a folder's safetensors."""

    def __init__(self, folder: Path) -> None:
        import transformers

        device, dtype = _prepare_torch()
        model = _load_whole(transformers.AutoModelForSequenceClassification, folder, dtype)
        self.model = model.to(device).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, local_files_only=True
        )

    def __call__(self, texts: list[str], hypothesis: str | None = None) -> np.ndarray:
        """Return the logits [num_texts, num_classes]."""
        import torch

        texts = _break_special_tokens(texts, self.tokenizer)
        if hypothesis:
            [hypothesis] = _break_special_tokens([hypothesis], self.tokenizer)
        max_tokens = _max_tokens(self.model.config, self.tokenizer)
        texts = _cut_to_fit(texts, self.tokenizer, max_tokens, beside=hypothesis or "")
        # A model such as GPT-2 may have no padding token, and then reads one text at a time.
        can_pad = None not in (self.tokenizer.pad_token_id, self.model.config.pad_token_id)
        size = BATCH_SIZE if can_pad else 1
        logits = []
        for start in range(0, len(texts), size):
            batch = texts[start : start + size]
            inputs = self.tokenizer(
                batch,
                [hypothesis] * len(batch) if hypothesis else None,
                padding=can_pad,
                truncation=True,
                max_length=max_tokens,
                return_tensors="pt",
            )
            with torch.inference_mode():
                logits.append(
                    self.model(**inputs.to(self.model.device)).logits.float().cpu().numpy()
                )
        return np.concatenate(logits)


def _load_whole(model_class: Any, folder: Path, dtype: Any, unused: tuple[str, ...] = ()) -> Any:
    """Load a model, and refuse it if any weight that is used would be left random."""
    model, report = model_class.from_pretrained(
        folder,
        dtype=dtype,
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
    )
    missing = sorted(name for name in report["missing_keys"] if not name.startswith(unused))
    if missing:
        raise KimCNNError(f"{len(missing)} of its weights did not load, such as {missing[0]}")
    return model


def _module_folders(folder: Path) -> Iterable[Path]:
    """Return the folder of each of a sentence encoder's modules."""
    with contextlib.suppress(FileNotFoundError):
        return [
            folder / module["path"] for module in json.loads((folder / MODULES_FILE).read_bytes())
        ]
    return [folder]


def _max_tokens(config: Any, tokenizer: Any) -> int:
    positions = getattr(config, "max_position_embeddings", None) or 0
    limit = min(MAX_TEACHER_TOKENS, tokenizer.model_max_length)
    return min(limit, positions - RESERVED_POSITIONS) if positions > RESERVED_POSITIONS else limit


def _break_special_tokens(texts: list[str], tokenizer: Any) -> list[str]:
    """Put a space into each special token, such as </s>, so that it is read as ordinary text.

    The tokenizer's own `split_special_tokens` would also split those of an encoder's prompt, and
    a unigram model would still find them in its vocabulary.
    """
    if hasattr(tokenizer, "get_added_tokens_decoder"):  # a static model's, from `tokenizers`
        added = tokenizer.get_added_tokens_decoder()
    else:
        added = getattr(tokenizer, "added_tokens_decoder", {})
    special = {token.content for token in added.values() if token.special}
    special.update(getattr(tokenizer, "all_special_tokens", ()))
    if not special:
        return texts
    pattern = re.compile("|".join(map(re.escape, sorted(special))))
    return [pattern.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text) for text in texts]


def _cut_to_fit(texts: Sequence[str], tokenizer: Any, max_tokens: int, beside: str) -> list[str]:
    """Take the middle out of each text that is too long beside a prompt or a hypothesis."""

    def cut(text: str) -> str:
        # Characters are cut and not subwords, since not every tokenizer says where those lie.
        kept = text
        half = len(text) // 2
        while half > 0:
            num_tokens = len(tokenizer(beside + kept, truncation=False)["input_ids"])
            if num_tokens <= max_tokens:
                break
            half = half * max_tokens // num_tokens
            kept = f"{text[:half]} {text[len(text) - half :]}"
        return kept

    return [cut(text) for text in texts]


def _prepare_torch() -> tuple[str, Any]:
    """Silence transformers, and return the device with its fastest type.

    That is bfloat16 where the device has it: it is about three times as fast, and as good.
    """
    import sentence_transformers
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = sentence_transformers.util.get_device_name()
    has_bfloat16 = False
    if device == "cpu" and hasattr(torch.cpu, "get_capabilities"):  # older releases lack it
        capabilities = torch.cpu.get_capabilities()
        has_bfloat16 = bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    elif device.startswith("cuda"):
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return device, torch.bfloat16 if has_bfloat16 else torch.float32


def _release(package: str) -> tuple[int, ...]:
    """Return an installed package's major and minor version, or () if it is not installed."""
    try:
        version = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ()
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])
