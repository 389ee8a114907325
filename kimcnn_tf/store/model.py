"""A trained model as one immutable value. TensorFlow makes it, and the runtime uses it.

V words, D dimensions, C channels, F maps.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from kimcnn_tf.config import DEFAULT_TOKENIZER, MODES, OFF, Architecture, Settings
from kimcnn_tf.data.labels import Label
from kimcnn_tf.rules import PROBABILITY, require
from kimcnn_tf.text.characters import CharacterTable
from kimcnn_tf.text.tokenizer import Tokenizer
from kimcnn_tf.text.vocabulary import Encoder

Array = TypeVar("Array")


class Layer(NamedTuple, Generic[Array]):
    kernel: Array
    bias: Array


@dataclass(frozen=True, eq=False)
class Weights:
    """Read-only float32 arrays, laid out as the Keras layers hold them."""

    # [V, D] each. The second may end early: its last rows are then those of the first.
    channels: tuple[np.ndarray, ...]
    filters: tuple[Layer[np.ndarray], ...]  # for each width, a kernel [width, D, C, F]
    head: tuple[Layer[np.ndarray], ...]  # the hidden layer if there is one, then the scores

    def __post_init__(self) -> None:
        for array in self.arrays:
            array.flags.writeable = False

    @property
    def arrays(self) -> list[np.ndarray]:
        return [*self.channels, *(array for layer in self.filters + self.head for array in layer)]

    @classmethod
    def from_arrays(cls, arrays: list[np.ndarray], architecture: Architecture) -> Weights:
        channels = len(MODES[architecture.mode])
        layers = tuple(map(Layer, arrays[channels::2], arrays[channels + 1 :: 2]))
        filters = len(layers) - 1 - architecture.hidden_layer
        return cls(tuple(arrays[:channels]), layers[:filters], layers[filters:])

    def vectors(self, rows: slice = slice(None)) -> list[np.ndarray]:
        """These rows of each channel, in full."""
        first, *others = (channel[rows] for channel in self.channels)
        return [first, *(np.concatenate([other, first[len(other) :]]) for other in others)]

    def trimmed(self) -> Weights:
        """Without the second channel's last rows, as far as they equal the first's."""
        first, *others = self.channels
        moved = [np.flatnonzero((other != first[: len(other)]).any(axis=1)) for other in others]
        kept = (other[: rows.max(initial=0) + 1] for other, rows in zip(others, moved, strict=True))
        return Weights((first, *kept), self.filters, self.head)

    def with_words(self, rows: list[np.ndarray]) -> Weights:
        """With more rows in each channel, which must be whole. The second's may end early."""
        pairs = zip(self.channels, rows, strict=True)
        channels = tuple(np.concatenate([old, new]) if len(new) else old for old, new in pairs)
        return Weights(channels, self.filters, self.head)

    def with_scores(self, factor: float, offsets: np.ndarray | float = 0.0) -> Weights:
        """The weights whose logits are `(logits + offsets) * factor`."""
        *hidden, (kernel, bias) = self.head
        scores = Layer(kernel * np.float32(factor), (bias + offsets) * np.float32(factor))
        return Weights(self.channels, self.filters, (*hidden, scores))


def weight_shapes(
    architecture: Architecture, words: int, dimensions: int, classes: int
) -> dict[str, tuple[int, ...]]:
    """The Keras name and the shape of each of `Weights.arrays`."""
    channels, maps = MODES[architecture.mode], architecture.maps
    shapes: dict[str, tuple[int, ...]] = {f"{c}/embeddings": (words, dimensions) for c in channels}
    kernels: dict[str, tuple[int, ...]] = {}
    features = dimensions * len(channels)
    if architecture.encoder == "conv":
        kernels = {f"conv_{w}": (w, dimensions, len(channels), maps) for w in architecture.widths}
        features = maps * len(kernels)
    if architecture.hidden_layer:
        kernels["hidden"] = features, (features := max(features // 2, 1))
    kernels["scores"] = features, classes
    for name, shape in kernels.items():
        shapes |= {f"{name}/kernel": shape, f"{name}/bias": shape[-1:]}
    return shapes


def weight_names(architecture: Architecture) -> list[str]:
    return list(weight_shapes(architecture, 0, 0, 0))


@dataclass(frozen=True, eq=False)
class Model:
    vocabulary: tuple[str, ...]
    classes: tuple[Label, ...]
    settings: Settings
    weights: Weights
    characters: CharacterTable | None = None  # if the tokenizer is the default
    # The scores in `weights` are already divided by this, so every user of them is calibrated.
    temperature: float = 1.0
    thresholds: tuple[float, ...] | None = None  # one for each class of a multi-label model
    matrix_labels: bool = False  # `fit` was given rows of 0 and 1, so `predict` gives such rows
    default_vectors: bool = False  # a continued model may take new words from the default source
    num_spelling_words: int = 0  # a misspelt word may be read as one of this many first words
    # Below this score the model gives no answer, and a person should.
    abstain_threshold: float | None = None
    trained_on: np.ndarray | None = None  # fingerprints of the labelled texts, if they are known

    def __post_init__(self) -> None:
        # Compiled code relies on these shapes.
        words, classes, channels = len(self.vocabulary), len(self.classes), self.weights.channels
        expected = weight_shapes(self.settings, words, self.dimensions, classes)
        shapes = [array.shape for array in self.weights.arrays]
        shapes[1 : len(channels)] = [(max(len(c), words), *c.shape[1:]) for c in channels[1:]]
        if (
            shapes != list(expected.values())
            or words < 2
            or any(array.dtype != np.float32 for array in self.weights.arrays)
            or len(self.thresholds or ()) != classes * self.settings.multi_label
            or (self.characters is None) == (self.settings.tokenizer == DEFAULT_TOKENIZER)
        ):
            raise ValueError("its words, classes or settings do not fit its weights")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled model, whose fields may have the names of an earlier release."""
        renamed = {"spelt": "num_spelling_words", "confidence": "abstain_threshold"}
        self.__dict__.update({renamed.get(name, name): value for name, value in state.items()})

    @property
    def dimensions(self) -> int:
        return self.weights.channels[0].shape[-1]

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.settings.tokenizer, self.settings.max_tokens, self.characters)

    def encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.vocabulary, self.num_spelling_words)


class Table(NamedTuple):
    """The filters folded into the vectors. `runtime/table.py` makes it, and gives its layout."""

    products: np.ndarray  # [V, sum(widths) * F], int16 or float32
    scales: np.ndarray  # [features] what a sum of products is multiplied by


@dataclass(frozen=True)
class Version:
    """What a version folder holds. Only `model` decides an answer."""

    model: Model
    record: Mapping[str, Any] = field(default_factory=dict)  # JSON about the run, to be shown
    report: str | None = None  # HTML
    table: Table | None = None  # follows from the model; having it spares the work

    def with_threshold(self, threshold: float | None) -> Version:
        """None keeps the model's own, and 0 removes it."""
        if threshold is None:
            return self
        require("threshold", threshold, PROBABILITY)
        record = {key: value for key, value in self.record.items() if key != "hand_off"}
        settings = replace(self.model.settings, precision=OFF)  # or a child would choose its own
        model = replace(self.model, abstain_threshold=float(threshold) or None, settings=settings)
        return replace(self, model=model, record=record)
