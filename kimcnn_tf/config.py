"""Every setting, default and recipe.

A setting is declared once, below. With a `help`, it is also a flag of `kimcnn train` and an
argument of `TextClassifier`, where None means only "not chosen". A setting itself is never None.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

from kimcnn_tf.rules import (
    BOOLEAN,
    POSITIVE,
    PRECISION,
    SHARE,
    STRING,
    WIDTHS,
    Rule,
    one_of,
    require,
    whole,
)

# The channels of each mode, in the order in which the graph stacks them.
MODES = {
    "rand": ("trained",),
    "static": ("frozen",),
    "non-static": ("trained",),
    "multichannel": ("frozen", "trained"),
}
DEFAULT_TOKENIZER = "unicode"
TOKENIZERS = (DEFAULT_TOKENIZER, "words", "chars", "kim2014", "kim2014-cased")
# These never decrease, so the fast paths may take the maximum before the activation.
ACTIVATIONS = ("relu", "tanh", "sigmoid", "elu", "linear")
LEARNING_RATES = {"adadelta": 1.0, "adam": 1e-3, "adam-adadelta": 6e-4, "adagrad": 0.01}

DEFAULT_DATASET = "mr"
DEFAULT_RECIPE = "default"
DEFAULT_VECTORS = "hf:FacebookAI/roberta-base"
MULTILINGUAL_VECTORS = "hf:google-bert/bert-base-multilingual-cased"
DEFAULT_TEACHER = "hf:sentence-transformers/all-mpnet-base-v2"
# A repository's main branch can change, and the defaults must not.
PINNED_REVISIONS = {
    DEFAULT_VECTORS: "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    DEFAULT_TEACHER: "e8c3b32edf5434bc2275fc9bab85f82640a19130",
}
DEFAULT_ENCODING = "utf-8"
FORMATS = ("csv", "tsv", "json", "jsonl", "parquet", "xlsx", "fasttext", "lines")
QUOTINGS = ("double", "backslash", "single", "none")
NEIGHBORS = 5
SUGGESTIONS = 50
QUICK_FOLDS = 3  # of an audit, and for a threshold

PAD, UNKNOWN = 0, 1  # the first two ids of every vocabulary
EMBEDDING_RANGE = 0.25  # random vectors are uniform within this, as in the author's code
VECTOR_STD = 0.17  # of vectors that we make or rescale; the paper's recipe learns well at it
HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 20_000
MAX_ROWS = 10_000_000
MAX_CLASSES = 10_000
MAX_TOKENS = 100_000

AUTO: Final = "auto"
OFF: Final = "off"
Auto = Literal["auto"]
Off = Literal["off"]


class Declaration(NamedTuple):
    rule: Rule
    help: str | None


def _setting(default: Any, rule: Rule, help: str | None = None) -> Any:
    return dataclasses.field(default=default, metadata={Declaration: Declaration(rule, help)})


def _plain(value: Any) -> Any:
    """Lists and NumPy values, as JSON and grid searches pass them, as plain hashable ones."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


@dataclass(frozen=True)
class Architecture:
    """The shape of the network. The defaults are the paper's."""

    mode: str = _setting("multichannel", one_of(MODES), "which embeddings are frozen or trained")
    encoder: str = _setting("conv", one_of(("conv", "max", "mean")))
    widths: tuple[int, ...] = _setting((3, 4, 5), WIDTHS, "the filters' widths, in tokens")
    maps: int = _setting(100, whole(1, 10_000), "filters of each width")
    activation: str = _setting("relu", one_of(ACTIVATIONS))
    padding: str = _setting("full", one_of(("full", "half")))
    stride: int = _setting(1, whole(1, 100))
    embedding_dropout: float = _setting(0.0, SHARE)
    dropout: float = _setting(0.5, SHARE, "the share of features dropped before the output")
    hidden_layer: bool = _setting(False, BOOLEAN)
    max_norm: float | Off = _setting(
        3.0, POSITIVE.or_else(OFF), "the limit on each class's output weights, or off"
    )
    multi_label: bool = _setting(False, BOOLEAN)
    # In multichannel mode, start the trained channel at random instead of from the vectors.
    random_second_channel: bool = _setting(False, BOOLEAN)
    # A layer whose weights start at zero: the output layer, or a random trained channel.
    zero_start: str = _setting(OFF, one_of((OFF, "scores", "trained")))
    pooled_activation: str = _setting(
        "linear", one_of(ACTIVATIONS)
    )  # of an encoder without filters

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _plain(getattr(self, field.name))
            require(field.name, value, field.metadata[Declaration].rule)
            object.__setattr__(self, field.name, value)

    @property
    def window_widths(self) -> tuple[int, ...]:
        """The baselines without filters look at one word at a time."""
        return self.widths if self.encoder == "conv" else (1,)

    @property
    def feature_activation(self) -> str:
        return self.activation if self.encoder == "conv" else self.pooled_activation

    @property
    def window_stride(self) -> int:
        return self.stride if self.encoder == "conv" else 1

    def left_padding(self, width: int) -> int:
        return width - 1 if self.padding == "full" else width // 2

    def right_padding(self, width: int) -> int:
        """Enough for one window of padding alone, so that more padding adds nothing new."""
        return width + self.stride - 1


@dataclass(frozen=True)
class Settings(Architecture):
    """The network, and how texts become its input and its weights. The defaults are the paper's."""

    recipe: str = _setting(DEFAULT_RECIPE, STRING)
    tokenizer: str = _setting(DEFAULT_TOKENIZER, one_of(TOKENIZERS), "chars is the character mode")
    max_tokens: int = _setting(1000, whole(1, MAX_TOKENS), "longer texts are cut")
    max_words: int = _setting(100_000, whole(1, 1_000_000), "the cap on the vocabulary")
    min_count: int = _setting(1, whole(1), "rarer words are unknown")
    # Frequent pretrained words that the model keeps although training never saw them.
    reserve_words: int = _setting(30_000, whole(0, 1_000_000))
    spelling: str = _setting(
        OFF, one_of(("on", OFF)), "read an unknown word as a known one that is one slip away"
    )
    vocabulary_covers_test: bool = _setting(False, BOOLEAN)

    dimensions: int = _setting(300, whole(1, 4096))  # of vectors that are made, not read
    vector_std: float | Off = _setting(OFF, POSITIVE.or_else(OFF))
    missing_vectors: str = _setting("matched", one_of(("matched", "uniform", "zeros")))

    optimizer: str = _setting("adadelta", one_of(LEARNING_RATES))
    learning_rate: float | Auto = _setting(
        AUTO, POSITIVE.or_else(AUTO), "auto is the usual rate of the recipe's optimizer"
    )
    embedding_rate: float = _setting(1.0, POSITIVE)  # Adadelta's rate under "adam-adadelta"
    batch_size: int = _setting(50, whole(1, 100_000), "texts in a step")
    epochs: int | Auto = _setting(
        25, whole(1).or_else(AUTO), "at most this many; auto follows the data's size"
    )
    patience: int | Auto = _setting(
        AUTO, whole(1).or_else(AUTO), "epochs without progress before stopping, or auto"
    )
    word_dropout: float = _setting(0.0, SHARE)
    label_smoothing: float = _setting(0.0, SHARE)
    class_weight: str = _setting(
        OFF, one_of(("balanced", OFF)), "balanced weighs the classes by their rarity"
    )
    # The span, in epochs, of the moving average of the weights that is scored and kept.
    average_epochs: float | Off = _setting(OFF, POSITIVE.or_else(OFF))
    monitor: str = _setting("accuracy", one_of(("accuracy", "loss")))
    refit: bool = _setting(False, BOOLEAN)  # end with a short fit that has the held-out dev rows
    # Shift each class's bias to suit given dev rows, whose mix of classes may not be training's.
    fit_class_offsets: bool = _setting(False, BOOLEAN)
    teacher_budget: int = _setting(
        20_000, whole(1, 1_000_000), "the most unlabelled texts that a teacher labels"
    )
    precision: float | Off = _setting(
        OFF,
        PRECISION.or_else(OFF),
        "store the threshold above which this share of answers is right",
    )
    seed: int = _setting(0, whole(0, 2**31 - 1), "fixes the splits, the weights and the order")

    @property
    def architecture(self) -> Architecture:
        names = [field.name for field in dataclasses.fields(Architecture)]
        return Architecture(**{name: getattr(self, name) for name in names})

    @property
    def rate(self) -> float:
        chosen = self.learning_rate
        return LEARNING_RATES[self.optimizer] if chosen == AUTO else float(chosen)


CHOICES: Mapping[str, Declaration] = {
    field.name: field.metadata[Declaration]
    for field in dataclasses.fields(Settings)
    if field.metadata[Declaration].help
}

_ZENRRAN = {
    "random_second_channel": True,
    "missing_vectors": "zeros",
    "padding": "half",
    "widths": (1, 2, 3, 4),
    "embedding_dropout": 0.3,
    "dropout": 0.3,
    "hidden_layer": True,
    "max_norm": OFF,
    "optimizer": "adam",
    "batch_size": 64,
}

RECIPES: Mapping[str, Mapping[str, Any]] = {
    "default": {
        "widths": (1, 2, 3, 4),
        "dropout": 0.4,
        "spelling": "on",
        "dimensions": 512,
        "vector_std": VECTOR_STD,
        "optimizer": "adam-adadelta",
        "embedding_rate": 0.3,
        "epochs": AUTO,
        "word_dropout": 0.1,
        "label_smoothing": 0.1,
        "average_epochs": 1.0,
        "monitor": "loss",
        "refit": True,
        "fit_class_offsets": True,
    },
    "kim2014": {
        "tokenizer": "kim2014",
        "missing_vectors": "uniform",
        "vocabulary_covers_test": True,
        "patience": 25,
        # The author's limit of 3 is on weights that his dropout halves at test time.
        "max_norm": 1.5,
        "zero_start": "scores",
    },
    "zenrran2018": {**_ZENRRAN, "zero_start": "trained"},
    "pooling": {**_ZENRRAN, "mode": "non-static", "encoder": "max", "pooled_activation": "tanh"},
    "linear": {**_ZENRRAN, "mode": "non-static", "encoder": "mean", "hidden_layer": False},
}


def resolve(recipe: str = DEFAULT_RECIPE, dataset: str | None = None, **choices: Any) -> Settings:
    """The recipe's settings, changed by each choice that was made."""
    require("recipe", recipe, one_of(RECIPES))
    values = {**RECIPES[recipe], "recipe": recipe}
    if recipe == "kim2014" and dataset == "trec":
        values["tokenizer"] = "kim2014-cased"  # the paper keeps letter case on TREC alone
    if recipe == "zenrran2018" and choices.get("mode") not in (None, "multichannel"):
        values |= {"activation": "tanh", "zero_start": OFF}  # its single-channel CNN
    return choose(Settings(**values), **choices)


def choose(settings: Settings, **choices: Any) -> Settings:
    return dataclasses.replace(settings, **{k: v for k, v in choices.items() if v is not None})
