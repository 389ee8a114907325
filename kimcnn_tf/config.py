"""Every setting, default and recipe.

A new setting is one field of `Architecture` or `Settings`, below, with a default and a rule.

- Older models get that default, so it must keep their behaviour. `RECIPES` changes new models.
- With a `help`, it is a choice: it becomes a flag of `kimcnn train`, and needs a field of the same
  name in `TextClassifier`. There None means "not chosen". A setting itself is never None.
- If it changes the network's output, implement it in the graph, the fast step, the runtime and the
  exports.
- The field names are keys in saved models, so they never change.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

from kimcnn_tf.errors import (
    BOOLEAN,
    POSITIVE,
    PRECISION,
    SHARE,
    STRING,
    WIDTHS,
    KimCNNError,
    Rule,
    integer,
    one_of,
    require,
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
MULTILINGUAL_VECTORS = "hf:FacebookAI/xlm-roberta-base"
DEFAULT_SOURCES = (DEFAULT_VECTORS, MULTILINGUAL_VECTORS)
DEFAULT_TEACHER = "hf:sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL_TEACHER = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# A repository's main branch can change, so each model that the manual names has a fixed revision.
PINNED_REVISIONS = {
    DEFAULT_VECTORS: "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    MULTILINGUAL_VECTORS: "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089",
    "hf:google-bert/bert-base-multilingual-cased": "3f076fdb1ab68d5b2880cb87a0886f315b8146f8",
    "hf:intfloat/e5-small-v2": "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    DEFAULT_TEACHER: "e8c3b32edf5434bc2275fc9bab85f82640a19130",
    MULTILINGUAL_TEACHER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "hf:facebook/bart-large-mnli": "d7645e127eaf1aefc7862fd59a17a5aa8558b8ce",
    "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english": (
        "714eb0fa89d2f80546fda750413ed43d93601a13"
    ),
    "hf:sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "hf:sentence-transformers/all-MiniLM-L12-v2": "a50ef00143b4d5391434df20ae11632588ac25be",
}
DEFAULT_ENCODING = "utf-8"
FORMATS = ("csv", "tsv", "json", "jsonl", "parquet", "xlsx", "fasttext", "lines")
QUOTINGS = ("double", "backslash", "single", "none")
NEIGHBORS = 5  # words that `neighbors` lists
SUGGESTIONS = 50  # texts that `suggest` lists
QUICK_FOLDS = 3  # of an audit, and of the cross-validation that chooses a threshold
METRICS = ("accuracy", "micro-f1", "macro-f1")  # that `compare` can gate on
DEFAULT_CLASS_THRESHOLD = 0.5  # of a multi-label class, until calibration chooses one

# The first two ids of every vocabulary.
PAD = 0
UNKNOWN = 1
EMBEDDING_RANGE = 0.25  # random vectors are uniform within this, as in the author's code
VECTOR_STD = 0.17  # of vectors that we make or rescale; the paper's recipe learns well at it
HELD_OUT_SHARE = 0.1  # of the rows, for a dev or a test split that the user did not give
MAX_HELD_OUT = 20_000  # rows in such a split
MAX_ROWS = 10_000_000
MAX_CLASSES = 10_000
MAX_CLASS_NAME = 500  # characters, in a file
MAX_COLUMNS = 5_000
MAX_LINE = 20_000_000  # characters; also of a CSV cell, a JSON object and a document
MAX_JSON_FRAME = 200_000_000  # characters of a data frame in JSON, which is loaded whole
MAX_NESTING = 64  # levels of JSON
MAX_UNPACKED_BYTES = 2**30  # of a workbook, or of Parquet in an archive
MAX_TOKENS = 100_000
SMALL_MAPS = 32  # of each width, in a model that is trained to be small
MAX_STORED_DIGITS = 6  # a token with more may be someone's phone, card or account number

AUTO: Final = "auto"
OFF: Final = "off"
Auto = Literal["auto"]
Off = Literal["off"]


class Declaration(NamedTuple):
    """The values that a setting may have, and its help if users may choose it."""

    rule: Rule
    help: str | None


def _setting(default: Any, rule: Rule, help: str | None = None) -> Any:
    """Declare a field of the settings."""
    declaration = Declaration(rule=rule, help=help)
    return dataclasses.field(default=default, metadata={Declaration: declaration})


def _plain(value: Any) -> Any:
    """Turn lists and NumPy values, as JSON and grid searches pass them, into hashable ones."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(_plain, value))
    return value


@dataclass(frozen=True)
class Architecture:
    """The shape of the network. The defaults are the paper's."""

    mode: str = _setting("multichannel", one_of(MODES), "which embeddings are frozen or trained")
    # Filters, or a baseline that takes the maximum or the mean of the word vectors.
    encoder: str = _setting("conv", one_of(("conv", "max", "mean")))
    widths: tuple[int, ...] = _setting((3, 4, 5), WIDTHS, "the filters' widths, in tokens")
    maps: int = _setting(100, integer(1, 10_000), "filters of each width")
    activation: str = _setting("relu", one_of(ACTIVATIONS))
    # The zeros before a text: `width - 1` of them, or `width // 2`.
    padding: str = _setting("full", one_of(("full", "half")))
    stride: int = _setting(1, integer(1, 100))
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
    # The activation of an encoder without filters.
    pooled_activation: str = _setting("linear", one_of(ACTIVATIONS))

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _plain(getattr(self, field.name))
            require(field.name, value, field.metadata[Declaration].rule)
            object.__setattr__(self, field.name, value)

    @property
    def window_widths(self) -> tuple[int, ...]:
        """The widths of the pooled windows. An encoder without filters sees one word at a time."""
        return self.widths if self.encoder == "conv" else (1,)

    @property
    def feature_activation(self) -> str:
        """The activation that gives the sentence vector."""
        return self.activation if self.encoder == "conv" else self.pooled_activation

    @property
    def window_stride(self) -> int:
        """The distance between two pooled windows."""
        return self.stride if self.encoder == "conv" else 1

    @property
    def output_activation(self) -> str:
        """The activation that turns the logits into probabilities."""
        return "sigmoid" if self.multi_label else "softmax"

    @property
    def channels_start_alike(self) -> bool:
        """Whether there is a frozen channel, of which the trained one starts as a copy."""
        return self.mode == "multichannel" and not self.random_second_channel

    def left_padding(self, width: int) -> int:
        """Return the number of zero vectors before a text, for filters of this width."""
        return width - 1 if self.padding == "full" else width // 2

    def right_padding(self, width: int) -> int:
        """Return the number of zero vectors after a text.

        They make one window of padding alone, so that a batch's further padding adds nothing new.
        """
        return width + self.stride - 1


@dataclass(frozen=True)
class Settings(Architecture):
    """The network, and how texts become its input and its weights. The defaults are the paper's."""

    recipe: str = _setting(DEFAULT_RECIPE, STRING)
    tokenizer: str = _setting(
        DEFAULT_TOKENIZER, one_of(TOKENIZERS), "how a text is split; chars gives single characters"
    )
    max_tokens: int = _setting(
        1000, integer(1, MAX_TOKENS), "training reads this many tokens of a text, from its two ends"
    )
    # Whether prediction reads up to MAX_TOKENS of a text. A model from before format 4 reads only
    # the first `max_tokens`.
    whole_texts: bool = _setting(False, BOOLEAN)
    max_words: int = _setting(100_000, integer(1, 1_000_000), "the most words in the vocabulary")
    min_count: int | Auto = _setting(
        1,
        integer(1).or_else(AUTO),
        "store the texts' words that occur this often; auto stores those that the vectors' "
        "source lists, or with rand and corpus those that three texts have",
    )
    # Frequent pretrained words that the model keeps although training never saw them.
    reserve_words: int = _setting(30_000, integer(0, 1_000_000))
    spelling: str = _setting(
        OFF, one_of(("on", OFF)), "read an unknown word as a known one that is one typo away"
    )
    # The published recipes take their words, though not their labels, from held-out texts too.
    vocabulary_covers_dev: bool = _setting(True, BOOLEAN)
    vocabulary_covers_test: bool = _setting(False, BOOLEAN)

    dimensions: int = _setting(300, integer(1, 4096))  # of vectors that are made, not read
    # Pretrained vectors are rescaled to this standard deviation.
    vector_std: float | Off = _setting(OFF, POSITIVE.or_else(OFF))
    # How a word without a pretrained vector starts; "matched" has their variance.
    missing_vectors: str = _setting("matched", one_of(("matched", "uniform", "zeros")))

    optimizer: str = _setting("adadelta", one_of(LEARNING_RATES))
    learning_rate: float | Auto = _setting(
        AUTO, POSITIVE.or_else(AUTO), "auto is the usual rate of the recipe's optimizer"
    )
    embedding_rate: float = _setting(1.0, POSITIVE)  # Adadelta's rate under "adam-adadelta"
    batch_size: int = _setting(50, integer(1, 100_000), "texts in a step")
    epochs: int | Auto = _setting(
        25, integer(1).or_else(AUTO), "the most epochs to train for; auto follows the data's size"
    )
    patience: int | Auto = _setting(
        AUTO, integer(1).or_else(AUTO), "epochs without progress before stopping, or auto"
    )
    word_dropout: float = _setting(0.0, SHARE)
    label_smoothing: float = _setting(0.0, SHARE)
    class_weight: str = _setting(
        OFF, one_of(("balanced", OFF)), "balanced shifts the scores toward the rare classes"
    )
    # The span, in epochs, of the moving average of the weights that is scored and kept.
    average_epochs: float | Off = _setting(OFF, POSITIVE.or_else(OFF))
    monitor: str = _setting("accuracy", one_of(("accuracy", "loss")))
    # After early stopping, train briefly on the held-out dev rows too.
    refit: bool = _setting(False, BOOLEAN)
    # Shift each class's bias to suit given dev rows, whose mix of classes may not be training's.
    fit_class_offsets: bool = _setting(False, BOOLEAN)
    linear: str = _setting(
        OFF,
        one_of((AUTO, "on", OFF)),
        "add a linear model on the bag of words; auto adds it where it helps on the dev rows",
    )
    teacher_budget: int = _setting(
        20_000, integer(1, 1_000_000), "the most unlabelled texts that a teacher labels"
    )
    labeller_budget: int = _setting(
        300, integer(1, 10_000), "the most texts that a labeller is asked about"
    )
    precision: float | Off = _setting(
        OFF,
        PRECISION.or_else(OFF),
        "abstain on unsure texts, so that this share of the other predictions is right; with "
        "--positive, the share of that class's labels that must be right",
    )
    recall: float | Off = _setting(
        OFF, PRECISION.or_else(OFF), "with --positive, the share of that class's texts to find"
    )
    small: bool = _setting(
        False, BOOLEAN, "make a model of a few megabytes, with fewer maps, a low rank and int8"
    )
    seed: int = _setting(0, integer(0, 2**31 - 1), "fixes the splits, the weights and the order")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.small and self.encoder != "conv":
            raise KimCNNError(
                f"A small model needs filters; the recipe {self.recipe} has none. "
                "Use another recipe, or save this model with --quantize."
            )

    @property
    def without_target(self) -> "Settings":
        """The settings without a precision or a recall to reach."""
        return dataclasses.replace(self, precision=OFF, recall=OFF)

    @property
    def allows_pieces(self) -> bool:
        """Whether a token may be split. Another tokenizer or an explicit `min_count` forbids it."""
        return self.tokenizer == DEFAULT_TOKENIZER and self.min_count == AUTO

    @property
    def architecture(self) -> Architecture:
        """The settings that shape the network."""
        names = [field.name for field in dataclasses.fields(Architecture)]
        return Architecture(**{name: getattr(self, name) for name in names})

    @property
    def rate(self) -> float:
        """The learning rate, with "auto" worked out."""
        if self.learning_rate == AUTO:
            return LEARNING_RATES[self.optimizer]
        return float(self.learning_rate)


# The settings that users may choose, as flags and as arguments.
CHOICES: Mapping[str, Declaration] = {
    field.name: field.metadata[Declaration]
    for field in dataclasses.fields(Settings)
    if field.metadata[Declaration].help
}

# Training turns these off where the data does not suit them, and a model records what it used.
DATA_DEPENDENT = ("refit", "fit_class_offsets", "label_smoothing", "monitor")
# The choices that a continued model shares with its parent, since its weights depend on them.
_FIXED_BY_PARENT = ("mode", "widths", "maps", "tokenizer")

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
        "widths": (1, 2, 3),
        "maps": 64,
        "dropout": 0.4,
        "spelling": "on",
        "min_count": AUTO,
        "vocabulary_covers_dev": False,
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
        "linear": AUTO,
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
    """Return a recipe's settings, changed by each choice that is not None.

    `dataset` is the name of a benchmark set, for which a published recipe may have its own rule.
    """
    require("recipe", recipe, one_of(RECIPES))
    values = {**RECIPES[recipe], "recipe": recipe, "whole_texts": True}
    if recipe == "kim2014" and dataset == "trec":
        values["tokenizer"] = "kim2014-cased"  # the paper keeps letter case on TREC alone
    if recipe == "zenrran2018" and choices.get("mode") not in (None, "multichannel"):
        values |= {"activation": "tanh", "zero_start": OFF}  # its single-channel CNN
    if choices.get("small"):
        values["maps"] = SMALL_MAPS
    return _with_choices(Settings(**values), choices)


def has_target(choices: Mapping[str, Any]) -> bool:
    """Return whether the user has chosen a precision or a recall for a threshold to reach."""
    return any(choices.get(name) not in (None, OFF) for name in ("precision", "recall"))


def continue_settings(parent: Settings, recipe: str | None, **choices: Any) -> Settings:
    """Return the settings for continuing a model: its own, changed by each choice that is made."""
    if parent.small:
        raise KimCNNError(
            "A small model cannot be continued with --init-from, since it no longer has its word "
            "vectors. Continue a full model, or train a new one on all the rows."
        )
    if recipe not in (None, parent.recipe):
        raise KimCNNError(
            f"A continued model keeps its recipe, {parent.recipe}; got {recipe}. "
            "Leave the recipe out, or train a new model."
        )
    # What the parent's data ruled out may suit the new data.
    original = resolve(parent.recipe)
    from_recipe = {name: getattr(original, name) for name in DATA_DEPENDENT}
    if has_target(choices):  # it replaces the old one
        parent = parent.without_target
    settings = _with_choices(renewed(parent), from_recipe | choices)
    for name in _FIXED_BY_PARENT:
        if getattr(settings, name) != getattr(parent, name):
            raise KimCNNError(
                f"A continued model keeps its {name}, {getattr(parent, name)}; got "
                f"{getattr(settings, name)}. Leave that setting out, or train a new model."
            )
    return settings


def renewed(settings: Settings) -> Settings:
    """Return a saved model's settings as a new run takes them.

    Before format 4, every recipe kept every word and read only the start of a text. A new model
    must not inherit that.
    """
    if settings.whole_texts:
        return settings
    recipe = resolve(settings.recipe)
    return dataclasses.replace(
        settings,
        whole_texts=True,
        vocabulary_covers_dev=recipe.vocabulary_covers_dev,
        min_count=recipe.min_count if settings.min_count == 1 else settings.min_count,
    )


def _with_choices(settings: Settings, choices: Mapping[str, Any]) -> Settings:
    chosen = {name: value for name, value in choices.items() if value is not None}
    return dataclasses.replace(settings, **chosen)
