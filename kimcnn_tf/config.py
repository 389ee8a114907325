"""Every setting, default and recipe. Nothing here imports TensorFlow."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from kimcnn_tf.errors import KimCNNError

# The channels of each mode, in the order in which the graph stacks them.
MODES = {
    "rand": ("trained",),
    "static": ("frozen",),
    "non-static": ("trained",),
    "multichannel": ("frozen", "trained"),
}
TOKENIZERS = ("words", "chars", "kim2014", "kim2014-cased")
# These never decrease, so the fast paths may take the maximum before the activation.
ACTIVATIONS = ("relu", "tanh", "sigmoid", "elu", "linear")
LEARNING_RATES = {"adadelta": 1.0, "adam": 1e-3, "adam-adadelta": 6e-4, "adagrad": 0.01}

DEFAULT_DATASET = "mr"
DEFAULT_RECIPE = "default"
DEFAULT_VECTORS = "hf:FacebookAI/roberta-base"
MULTILINGUAL_VECTORS = "hf:google-bert/bert-base-multilingual-cased"
DEFAULT_ENCODING = "utf-8"
NEIGHBORS = 5

PAD, UNKNOWN = 0, 1  # the first two ids of every vocabulary
EMBEDDING_RANGE = 0.25  # random vectors are uniform within this, as in the author's code
VECTOR_STD = 0.17  # of vectors that we make or rescale; the paper's recipe learns well at it
HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 20_000
MAX_ROWS = 10_000_000
MAX_CLASSES = 10_000
MAX_TOKENS = 100_000

Rule = tuple[str, Callable[[Any], bool]]


def whole(low: int, high: float = math.inf) -> Rule:
    span = f"of {low} or more" if high == math.inf else f"from {low} to {high:,}"
    return f"a whole number {span}", lambda v: _is_number(v, Integral) and low <= v <= high


def one_of(options: Collection[Any]) -> Rule:
    return f"one of {', '.join(map(str, options))}", lambda v: v in list(options)


def _is_number(value: Any, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _optional(rule: Rule) -> Rule:
    return rule[0], lambda v: v is None or rule[1](v)


POSITIVE: Rule = "a number above 0", lambda v: _is_number(v) and 0 < v < math.inf
PROBABILITY: Rule = "a number from 0 to 1", lambda v: _is_number(v) and 0 <= v <= 1
_SHARE: Rule = "a number from 0 up to, but not, 1", lambda v: _is_number(v) and 0 <= v < 1
_FLAG: Rule = "True or False", lambda v: isinstance(v, bool)
_WIDTHS: Rule = (
    "a list of different whole numbers from 1 to 100",
    lambda v: isinstance(v, tuple) and all(map(whole(1, 100)[1], v)) and 0 < len(v) == len(set(v)),
)


def require(name: str, value: Any, rule: Rule) -> None:
    description, holds = rule
    if not holds(value):
        raise KimCNNError(f"{name} must be {description}; got {value!r}.")


def _setting(default: Any, rule: Rule) -> Any:
    return dataclasses.field(default=default, metadata={"rule": rule})


def _plain(value: Any) -> Any:
    """Lists and NumPy values, as JSON and grid searches pass them, as plain hashable ones."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


@dataclass(frozen=True)
class Architecture:
    """The shape of the network. The defaults are the paper's."""

    mode: str = _setting("multichannel", one_of(MODES))
    encoder: str = _setting("conv", one_of(("conv", "max", "mean")))
    widths: tuple[int, ...] = _setting((3, 4, 5), _WIDTHS)
    maps: int = _setting(100, whole(1, 10_000))
    activation: str = _setting("relu", one_of(ACTIVATIONS))
    padding: str = _setting("full", one_of(("full", "half")))
    stride: int = _setting(1, whole(1, 100))
    embedding_dropout: float = _setting(0.0, _SHARE)
    dropout: float = _setting(0.5, _SHARE)
    hidden_layer: bool = _setting(False, _FLAG)
    max_norm: float | None = _setting(3.0, _optional(POSITIVE))
    multi_label: bool = _setting(False, _FLAG)
    # In multichannel mode, start the trained channel at random instead of from the vectors.
    random_second_channel: bool = _setting(False, _FLAG)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _plain(getattr(self, field.name))
            require(field.name, value, field.metadata["rule"])
            object.__setattr__(self, field.name, value)

    def left_padding(self, width: int) -> int:
        return width - 1 if self.padding == "full" else width // 2

    def right_padding(self, width: int) -> int:
        """Enough for one window of padding alone, so that more padding adds nothing new."""
        return width + self.stride - 1


@dataclass(frozen=True)
class Settings(Architecture):
    """The network, and how texts become its input and its weights. The defaults are the paper's."""

    recipe: str = _setting(DEFAULT_RECIPE, ("a name", lambda v: isinstance(v, str)))
    tokenizer: str = _setting("words", one_of(TOKENIZERS))
    max_tokens: int = _setting(1000, whole(1, MAX_TOKENS))
    max_words: int = _setting(100_000, whole(1, 1_000_000))
    min_count: int = _setting(1, whole(1))
    # Frequent pretrained words that the model keeps although training never saw them.
    reserve_words: int = _setting(30_000, whole(0, 1_000_000))
    vocabulary_covers_test: bool = _setting(False, _FLAG)

    dimensions: int = _setting(300, whole(1, 4096))  # of vectors that are made, not read
    vector_std: float | None = _setting(None, _optional(POSITIVE))
    missing_vectors: str = _setting("matched", one_of(("matched", "uniform", "zeros")))

    optimizer: str = _setting("adadelta", one_of(LEARNING_RATES))
    learning_rate: float | None = _setting(None, _optional(POSITIVE))
    embedding_rate: float = _setting(1.0, POSITIVE)  # Adadelta's rate under "adam-adadelta"
    batch_size: int = _setting(50, whole(1, 100_000))
    epochs: int | None = _setting(25, _optional(whole(1)))  # None follows the data's size
    patience: int | None = _setting(None, _optional(whole(1)))  # likewise
    word_dropout: float = _setting(0.0, _SHARE)
    label_smoothing: float = _setting(0.0, _SHARE)
    class_weight: str | None = _setting(None, _optional(one_of(("balanced",))))
    # The span, in epochs, of the moving average of the weights that is scored and kept.
    average_epochs: float | None = _setting(None, _optional(POSITIVE))
    monitor: str = _setting("accuracy", one_of(("accuracy", "loss")))
    refit: bool = _setting(False, _FLAG)  # train again with the dev rows that were held out
    # Shift each class's bias to suit given dev rows, whose mix of classes may not be training's.
    fit_class_offsets: bool = _setting(False, _FLAG)
    seed: int = _setting(0, whole(0, 2**31 - 1))

    @property
    def architecture(self) -> Architecture:
        names = [field.name for field in dataclasses.fields(Architecture)]
        return Architecture(**{name: getattr(self, name) for name in names})


# The settings that are flags of the command line and arguments of TextClassifier.
CHOICES = (
    *("mode", "epochs", "seed", "widths", "maps", "dropout", "max_norm", "learning_rate"),
    *(
        "batch_size",
        "patience",
        "class_weight",
        "tokenizer",
        "max_tokens",
        "max_words",
        "min_count",
    ),
)

_ZENRRAN = {
    "random_second_channel": True,
    "missing_vectors": "zeros",
    "padding": "half",
    "embedding_dropout": 0.2,
    "hidden_layer": True,
    "max_norm": None,
    "optimizer": "adam",
    "batch_size": 64,
}

RECIPES: Mapping[str, Mapping[str, Any]] = {
    "default": {
        "widths": (1, 2, 3, 4),
        "dropout": 0.4,
        "dimensions": 512,
        "vector_std": VECTOR_STD,
        "optimizer": "adam-adadelta",
        "embedding_rate": 0.3,
        "epochs": None,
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
    },
    "zenrran2018": _ZENRRAN,
    "pooling": {**_ZENRRAN, "mode": "non-static", "encoder": "max", "hidden_layer": False},
    "linear": {**_ZENRRAN, "mode": "non-static", "encoder": "mean", "hidden_layer": False},
}


def resolve(recipe: str = DEFAULT_RECIPE, dataset: str | None = None, **choices: Any) -> Settings:
    """The recipe's settings, changed by each choice that is not None."""
    require("recipe", recipe, one_of(RECIPES))
    values = {**RECIPES[recipe], "recipe": recipe}
    if recipe == "kim2014" and dataset == "trec":
        values["tokenizer"] = "kim2014-cased"  # the paper keeps letter case on TREC alone
    return Settings(**values | {k: v for k, v in choices.items() if v is not None})
