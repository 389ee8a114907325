"""Everything that a model is trained from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from kimcnn_tf.config import Settings
from kimcnn_tf.data.label_map import LabelMap
from kimcnn_tf.data.labels import Label, find_classes
from kimcnn_tf.data.splits import Splits
from kimcnn_tf.distillation.distiller import Distiller
from kimcnn_tf.store.model import Model
from kimcnn_tf.vectors.sources import Pretrained

# A value of --vectors, vectors that are already loaded, or None for the default.
VectorSource = str | Pretrained | None


@dataclass(frozen=True, kw_only=True)
class Run:
    """The data, the settings and the other inputs of training.

    Attributes:
        splits: The labelled rows. Training checks the test labels, and learns nothing from them.
        settings: The network, and how to train it.
        vectors: Where the initial word vectors come from.
        parent: A trained model to continue.
        label_map: Gives the parent's classes their present names, which the splits have already.
        known_classes: Classes that get an output even if no training row has them.
        distiller: A teacher with unlabelled texts, which it pseudo-labels.
        precision_is_inherited: Whether `settings.precision` is the parent's, and was not asked for.
    """

    splits: Splits
    settings: Settings
    vectors: VectorSource = None
    parent: Model | None = None
    label_map: LabelMap = LabelMap()
    known_classes: Sequence[Label] = ()
    distiller: Distiller | None = None
    precision_is_inherited: bool = False

    @property
    def has_class_names(self) -> bool:
        """Whether the teacher was given the names of the classes."""
        return self.distiller is not None and self.distiller.class_names is not None

    def find_classes(self) -> list[Label]:
        """Return the classes of the model, in the order of its outputs."""
        known = self.known_classes
        if not known and self.parent:
            known = self.label_map.classes(self.parent.classes)
        return find_classes(self.splits.train.labels, known)
