"""A trained model as one immutable value. Training makes it, and the runtime predicts with it.

Pickles name this module, its classes and their fields, so a renamed field needs an entry in a
`__setstate__`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from kimcnn_tf.config import (
    CHOICES,
    DEFAULT_CLASS_THRESHOLD,
    DEFAULT_RECIPE,
    DEFAULT_TOKENIZER,
    DEFAULT_VECTORS,
    MODES,
    PAD,
    Architecture,
    Settings,
    renewed,
    resolve,
)
from kimcnn_tf.data.examples import fingerprints
from kimcnn_tf.data.labels import Label, find_class
from kimcnn_tf.errors import PROBABILITY, KimCNNError, require
from kimcnn_tf.text.characters import CharacterTable
from kimcnn_tf.text.reading import Reading
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import SPECIAL_WORDS, Encoder

Array = TypeVar("Array")
Shape = tuple[int, ...]

# The Keras names of the bag-of-words branch's weights.
IDF = "idf/kernel"
WORD_SCORES = "word_scores/kernel"


class Layer(NamedTuple, Generic[Array]):
    """The weights of a convolution or of a dense layer."""

    kernel: Array
    bias: Array


class LinearBranch(NamedTuple):
    """A linear model on a text's bag of words, whose logits are added to the CNN's.

        x[word] = (1 + log count[word]) * idf[word], scaled to length 1
        logits = cnn_logits + x @ word_scores

    Attributes:
        idf: The inverse document frequency of each word, [words]. It is 0 for the padding and
            for the unknown word, which therefore do not count.
        word_scores: Each word's score for each class, [words, classes].
    """

    idf: np.ndarray
    word_scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Weights:
    """The network's weights as read-only float32 arrays, laid out as the Keras layers hold them.

    Attributes:
        channels: The embeddings of each channel, [words, dimensions]. Of two channels, the first
            is frozen and the second is trained. The trained channel may omit trailing rows that
            equal the frozen channel's; `vectors` fills them in.
        filters: A convolution for each width, with a kernel [width, dimensions, channels, maps].
        head: The dense layers: the hidden layer if there is one, and then the output layer.
        linear: The bag-of-words branch, if the model has one. Its bias is in the output layer's.
    """

    channels: tuple[np.ndarray, ...]
    filters: tuple[Layer[np.ndarray], ...]
    head: tuple[Layer[np.ndarray], ...]
    linear: LinearBranch | None = None

    def __post_init__(self) -> None:
        if self.linear:
            # The runtime reads a word's scores as one row, whereas a fitted model's come by class.
            linear = LinearBranch(*map(np.ascontiguousarray, self.linear))
            object.__setattr__(self, "linear", linear)
        for array in (*self.arrays, *(self.linear or ())):
            array.flags.writeable = False

    @property
    def arrays(self) -> list[np.ndarray]:
        """The CNN's arrays, in the order of `weight_shapes`. The branch's are not among them."""
        arrays = list(self.channels)
        for layer in self.filters + self.head:
            arrays += [layer.kernel, layer.bias]
        return arrays

    @classmethod
    def from_arrays(cls, arrays: list[np.ndarray], architecture: Architecture) -> Weights:
        """Group arrays that are in the order of `weight_shapes` into channels and layers."""
        num_channels = len(MODES[architecture.mode])
        kernels = arrays[num_channels::2]
        biases = arrays[num_channels + 1 :: 2]
        layers = tuple(
            Layer(kernel=kernel, bias=bias) for kernel, bias in zip(kernels, biases, strict=True)
        )
        num_dense_layers = 2 if architecture.hidden_layer else 1
        return cls(
            channels=tuple(arrays[:num_channels]),
            filters=layers[:-num_dense_layers],
            head=layers[-num_dense_layers:],
        )

    def vectors(self, rows: slice = slice(None)) -> list[np.ndarray]:
        """Return these rows of each channel, including any that the trained channel omits."""
        frozen = self.channels[0][rows]
        vectors = [frozen]
        for channel in self.channels[1:]:
            stored = channel[rows]
            omitted = frozen[len(stored) :]
            vectors.append(np.concatenate([stored, omitted]))
        return vectors

    def trimmed(self) -> Weights:
        """Return the weights without the trained channel's trailing rows that never changed."""
        frozen = self.channels[0]
        channels = [frozen]
        for trained in self.channels[1:]:
            has_changed = (trained != frozen[: len(trained)]).any(axis=1)
            last_changed = np.flatnonzero(has_changed).max(initial=0)
            channels.append(trained[: last_changed + 1])
        return replace(self, channels=tuple(channels))

    def with_scaled_logits(self, factor: float, offsets: np.ndarray | float = 0.0) -> Weights:
        """Return the weights whose logits are `(logits + offsets) * factor`."""
        hidden_layers = self.head[:-1]
        output = self.head[-1]
        scaled_output = Layer(
            kernel=output.kernel * np.float32(factor),
            bias=(output.bias + offsets) * np.float32(factor),
        )
        linear = self.linear
        if linear:
            linear = linear._replace(word_scores=linear.word_scores * np.float32(factor))
        return replace(self, head=hidden_layers + (scaled_output,), linear=linear)


def weight_shapes(
    architecture: Architecture, num_words: int, dimensions: int, num_classes: int
) -> dict[str, Shape]:
    """Return the Keras name and the shape of each weight of the CNN, from input to output."""
    channels = MODES[architecture.mode]
    shapes: dict[str, Shape] = {}
    for channel in channels:
        shapes[f"{channel}/embeddings"] = (num_words, dimensions)

    kernels: dict[str, Shape] = {}
    if architecture.encoder == "conv":
        for width in architecture.widths:
            kernels[f"conv_{width}"] = (width, dimensions, len(channels), architecture.maps)
        num_features = architecture.maps * len(kernels)
    else:
        num_features = dimensions * len(channels)
    if architecture.hidden_layer:
        num_hidden_units = max(num_features // 2, 1)
        kernels["hidden"] = (num_features, num_hidden_units)
        num_features = num_hidden_units
    kernels["scores"] = (num_features, num_classes)

    for layer, kernel_shape in kernels.items():
        shapes[f"{layer}/kernel"] = kernel_shape
        shapes[f"{layer}/bias"] = kernel_shape[-1:]
    return shapes


def weight_names(architecture: Architecture) -> list[str]:
    """Return the Keras name of each of `Weights.arrays`."""
    return list(weight_shapes(architecture, num_words=0, dimensions=0, num_classes=0))


def default_thresholds(architecture: Architecture, num_classes: int) -> tuple[float, ...] | None:
    """Return `Model.thresholds` for a model that is not calibrated."""
    return (DEFAULT_CLASS_THRESHOLD,) * num_classes if architecture.multi_label else None


def find_positive(classes: Sequence[Label], name: Label, architecture: Architecture) -> Label:
    """Return the class that the user named as the positive one."""
    if architecture.multi_label:
        raise KimCNNError(
            "A positive class needs one label for each text; here a text may have several, and "
            "each class has its own threshold already. Leave --positive out."
        )
    return find_class(classes, name, "positive")


def widen_fingerprints(stored: np.ndarray | None) -> np.ndarray | None:
    """Return the int32 fingerprints of formats 2 to 4, which have no labels, in today's form."""
    if stored is not None and stored.dtype != np.int32:
        raise ValueError("its list of training texts has a wrong type or value")
    return None if stored is None else fingerprints(stored)


def had_out_of_scope(record: Mapping[str, Any]) -> bool:
    """Return whether out-of-scope texts chose a threshold. Before format 5, only this says so."""
    hand_off = record.get("hand_off")
    return isinstance(hand_off, dict) and bool(hand_off.get("out_of_scope"))


class TextProfile(NamedTuple):
    """What `num_texts` held-out texts looked like to a model. `insight/profile.py` compares others.

    The measures of a text are its share of unknown tokens, `log(1 + tokens)` and its top score.
    """

    num_texts: int
    means: tuple[float, ...]
    variances: tuple[float, ...]


class PositiveClass(NamedTuple):
    """A class that a text gets if, and only if, its probability reaches a threshold.

    Attributes:
        is_fixed: Whether the user gave the threshold. If not, a continued model chooses its own.
    """

    label: Label
    threshold: float
    is_fixed: bool = False


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that decides a prediction.

    Attributes:
        vocabulary: The words, in the order of their ids. It begins with `SPECIAL_WORDS`.
        classes: The labels, in the order of the outputs.
        settings: The architecture, the tokenizer and the training settings.
        characters: The default tokenizer's rules, or None with another tokenizer.
        temperature: The temperature found by calibration. The output layer is already divided
            by it, so every use of `weights` is calibrated.
        thresholds: The decision threshold of each class, or None unless the model is multi-label.
        matrix_labels: Whether `fit` was given rows of 0 and 1, so that `predict` returns such rows.
        default_source: The source of the embeddings, if it is one of `config.DEFAULT_SOURCES`. A
            model that continues this one may take the vectors of new words from there.
        reading: How a token is read that the vocabulary lacks.
        num_spelling_words: An unknown word may be corrected to one of this many first words of
            the vocabulary. 0 turns spelling correction off.
        abstain_threshold: Below this score the model abstains, and leaves the text to a person.
        rejects_out_of_scope: Whether texts of no class helped to choose that threshold.
        positive: The class with an operating point of its own. Such a model never abstains.
        other_class: The class of the texts that fit no name, if it was trained with one.
        trained_on: The sorted fingerprints of the labelled training texts, if they are known.
            A text can be guessed from one, so they enter no version folder and no pickle.
        linear_bias: The linear branch's part of the output layer's bias, before calibration. No
            prediction reads it: a model that continues this one takes it out again.
        class_shift: The part of that bias that favours rare classes, likewise.
        label_map: The entries of the `LabelMap` by which older labels are read.
        text_columns: The names of the columns that its training texts were joined from.
        label_columns: The names of the columns that its labels were read from.
        profile: What its held-out texts looked like, if it had any.
        quantized_format: If the model was loaded from a quantized folder, that folder's format.
            It decides how `runtime/table.py` rounds the table.
            A small model has it from the start, so that it answers the same once it is saved.
        trained_mode: The mode that a small model was trained in, or None for any other model.
            `settings.mode` describes the weights, which have one channel now.
        unknown_settings: The names of the settings that a script's training left unknown.
            `settings` has the recipe's values for them, which a model that continues this one uses.
    """

    vocabulary: tuple[str, ...]
    classes: tuple[Label, ...]
    settings: Settings
    weights: Weights
    characters: CharacterTable | None = None
    temperature: float = 1.0
    thresholds: tuple[float, ...] | None = None
    matrix_labels: bool = False
    default_source: str | None = None
    num_spelling_words: int = 0
    abstain_threshold: float | None = None
    trained_on: np.ndarray | None = None
    linear_bias: tuple[float, ...] | None = None
    label_map: tuple[tuple[Label, Label | None], ...] = ()
    text_columns: tuple[str, ...] = ()
    profile: TextProfile | None = None
    quantized_format: int | None = None
    trained_mode: str | None = None
    reading: Reading = Reading()
    rejects_out_of_scope: bool = False
    other_class: Label | None = None
    label_columns: tuple[str, ...] = ()
    unknown_settings: tuple[str, ...] = ()
    positive: PositiveClass | None = None
    class_shift: tuple[float, ...] | None = None

    def known_settings(self) -> dict[str, Any]:
        """Return the settings by name, with None for each that is not known."""
        return asdict(self.settings) | dict.fromkeys(self.unknown_settings)

    def choices(self) -> dict[str, Any]:
        """Return the values of `config.CHOICES` that would train such a model again."""
        settings = renewed(self.settings)
        choices = {name: getattr(settings, name) for name in CHOICES}
        choices |= {name: None for name in self.unknown_settings if name in CHOICES}
        if settings.optimizer != resolve(settings.recipe).optimizer:
            choices["learning_rate"] = None  # a script's rate would not suit the recipe's optimizer
        return choices | {"mode": self.trained_mode or settings.mode}

    def __post_init__(self) -> None:
        # The fields may come from a file, and compiled code indexes the arrays without checks.
        if len(self.vocabulary) < len(SPECIAL_WORDS) or not self._weights_fit():
            raise ValueError("its words, classes or settings do not fit its weights")
        if not self._linear_branch_fits():
            raise ValueError("its bag-of-words branch does not fit its words and classes")
        num_thresholds = len(self.classes) if self.settings.multi_label else 0
        if len(self.thresholds or ()) != num_thresholds:
            raise ValueError("its thresholds do not fit its classes")
        needs_characters = self.settings.tokenizer == DEFAULT_TOKENIZER
        if needs_characters != (self.characters is not None):
            raise ValueError("its character table does not fit its tokenizer")

    def _weights_fit(self) -> bool:
        """Return whether each weight is float32 and has the shape that the other fields imply."""
        num_words = len(self.vocabulary)
        expected = weight_shapes(self.settings, num_words, self.dimensions, len(self.classes))
        arrays = self.weights.arrays
        shapes = [array.shape for array in arrays]
        for i in range(1, len(self.weights.channels)):
            if len(arrays[i]) < num_words:  # the trained channel may omit trailing rows
                shapes[i] = (num_words,) + shapes[i][1:]
        is_float32 = all(array.dtype == np.float32 for array in arrays)
        return is_float32 and shapes == list(expected.values())

    def _linear_branch_fits(self) -> bool:
        """Return whether the branch, if any, has a float32 row for each word and skips padding."""
        linear = self.weights.linear
        if linear is None:
            return True
        num_words = len(self.vocabulary)
        return (
            linear.idf.shape == (num_words,)
            and linear.word_scores.shape == (num_words, len(self.classes))
            and linear.idf.dtype == linear.word_scores.dtype == np.float32
            and linear.idf[PAD] == 0
        )

    def __getstate__(self) -> dict[str, Any]:
        """Return what is pickled, which is all but the fingerprints."""
        return self.__dict__ | {"trained_on": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        """Return this immutable model itself, so that a copied classifier has its fingerprints."""
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled model, whose fields may have the names of an earlier release."""
        renamed = {"spelt": "num_spelling_words", "confidence": "abstain_threshold"}
        self.__dict__.update({renamed.get(name, name): value for name, value in state.items()})
        self.__dict__["trained_on"] = widen_fingerprints(state.get("trained_on"))
        if self.__dict__.pop("default_vectors", False):
            self.__dict__["default_source"] = DEFAULT_VECTORS

    @property
    def dimensions(self) -> int:
        """The length of a word's embedding."""
        return self.weights.channels[0].shape[-1]

    @property
    def can_abstain(self) -> bool:
        """Whether the threshold for abstaining is high enough to change some answer."""
        lowest_score = min(self.thresholds) if self.thresholds else 1 / len(self.classes)
        return (self.abstain_threshold or 0) > lowest_score

    @property
    def logit_shift(self) -> np.ndarray:
        """What `class_shift` adds to each calibrated logit, or zeros if there is none."""
        return np.array(self.class_shift or [0] * len(self.classes), np.float32) / self.temperature

    def top_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each text's class number: the likeliest, unless a positive class decides."""
        if self.positive is None:
            return probabilities.argmax(axis=1)
        column = self.classes.index(self.positive.label)
        decided = probabilities.copy()
        # In float32 the threshold would be rounded.
        is_positive = probabilities[:, column] >= np.float64(self.positive.threshold)
        decided[:, column] = np.where(is_positive, np.inf, -np.inf)
        return decided.argmax(axis=1)

    def with_threshold(self, threshold: float | None, positive: Label | None = None) -> Model:
        """Return the model with another threshold: a positive class's, or else that for abstaining.

        Args:
            threshold: With 0 the model has none, and with None it keeps the one that it has.
            positive: The positive class. By default it is the model's own, if there is one.
        """
        own = self.positive.label if self.positive else None
        positive = own if positive is None else find_positive(self.classes, positive, self.settings)
        if threshold is None and positive == own:
            return self
        if threshold is None:
            raise KimCNNError(
                f"The positive class {positive!r} needs a threshold. Give one with --threshold. "
                "`kimcnn evaluate --positive` finds one on labelled rows."
            )
        require("threshold", threshold, PROBABILITY)
        abstains = positive is None and threshold > 0
        if abstains and not self.thresholds and threshold <= 1 / len(self.classes):
            raise KimCNNError(
                f"A threshold for abstaining must be above {1 / len(self.classes):.4g}, since the "
                f"likeliest of {len(self.classes):,} classes always reaches that; got {threshold}. "
                "To give one class its label from this score on, set it with --positive CLASS."
            )
        fixed = None
        if positive is not None and threshold > 0:
            fixed = PositiveClass(label=positive, threshold=float(threshold), is_fixed=True)
        return replace(
            self,
            positive=fixed,
            abstain_threshold=float(threshold) if abstains else None,
            rejects_out_of_scope=self.rejects_out_of_scope and abstains,
            # With a target, a model continued from this one would choose a new threshold.
            settings=self.settings.without_target,
        )

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer that the model predicts with."""
        return Tokenizer.of(self.settings, self.characters)

    def encoder(self) -> Encoder:
        """Build the encoder from texts to word ids. It indexes the vocabulary, so keep it."""
        return Encoder(self.tokenizer, self.vocabulary, self.num_spelling_words, self.reading)


class Table(NamedTuple):
    """The precomputed product of every word's embedding with every filter.

    `runtime/table.py` computes it, and explains the order of its columns.

    Attributes:
        products: [words, sum(widths) * maps], in float32 or rounded to int16 or int8.
        scales: [features], the factor that turns a sum of products into the convolution's value.
            It is 1 for float32 products.
    """

    products: np.ndarray
    scales: np.ndarray

    def without_rows(self) -> Table:
        """Return only the type and the scales, with which any row can be computed by itself."""
        return self._replace(products=self.products[:0].copy())


@dataclass(frozen=True)
class Version:
    """The content of a version folder, and the report that is saved beside it.

    Attributes:
        model: The model, which alone decides the predictions.
        record: JSON that describes the training run, for people to read.
        report: The HTML report of a model that has just been trained. It quotes the user's texts,
            so it is neither pickled nor loaded.
        table: The model's precomputed table, which may lack its rows. A `Predictor` computes them.
    """

    model: Model
    record: Mapping[str, Any] = field(default_factory=dict)
    report: str | None = None
    table: Table | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Return what is pickled, which is all but the report and the table's rows."""
        return self.__dict__ | {"report": None, "table": self.table and self.table.without_rows()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled version, whose model may be of an earlier format."""
        self.__dict__.update(state)
        vars(self.model).setdefault("rejects_out_of_scope", had_out_of_scope(self.record))

    def with_threshold(self, threshold: float | None, positive: Label | None = None) -> Version:
        """Return the version with `Model.with_threshold`, and without what the old one scored."""
        model = self.model.with_threshold(threshold, positive)
        if model is self.model:
            return self
        outdated = ["hand_off"]
        if model.positive or self.model.positive:  # that changes the labels, and so every score
            outdated += ["positive", "scores", "folds"]
        record = {key: value for key, value in self.record.items() if key not in outdated}
        return replace(self, model=model, record=record)


# No prediction depends on these, and a script's training may leave them unknown.
_MAY_BE_UNKNOWN = (
    "recipe",
    "seed",
    "max_norm",
    "optimizer",
    "learning_rate",
    "embedding_rate",
    "label_smoothing",
    "word_dropout",
    "average_epochs",
    "batch_size",
    "class_weight",
    "patience",
    "monitor",
    "epochs",
)


def complete_settings(values: Mapping[str, Any]) -> tuple[Settings, tuple[str, ...]]:
    """Return settings with the recipe's value in place of each None, and the names of those."""
    known = dict(values)
    unknown = tuple(name for name in _MAY_BE_UNKNOWN if name in known and known[name] is None)
    if unknown:
        recipe = resolve(known.get("recipe") or DEFAULT_RECIPE)
        known |= {name: value for name, value in asdict(recipe).items() if name in unknown}
    return Settings(**known), unknown
