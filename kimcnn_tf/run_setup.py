"""Putting a run together from what the user asked for.

The classifier and every command that trains call `prepare_run`, so they all read the same request
in the same way.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kimcnn_tf.config import DEFAULT_RECIPE, Settings, continue_settings, resolve
from kimcnn_tf.data.examples import Splits
from kimcnn_tf.data.labels import Label
from kimcnn_tf.distillation.distiller import Distiller
from kimcnn_tf.store.model import Model
from kimcnn_tf.text.texts import Text
from kimcnn_tf.training.sources import TrainingSources
from kimcnn_tf.training.transfer import seen_by


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """What the user asked for, as flags or as arguments.

    Attributes:
        recipe: The settings to start from. None is the default recipe, or the parent's.
        choices: Values for the settings in `config.CHOICES`. None leaves one to the recipe.
        vectors: The source of the word vectors.
        parent: A trained model to continue.
        classes: Classes that get an output even if no training row has them.
        teacher: The name of a teacher, or a fitted object.
        unlabelled: Texts for the teacher to pseudo-label.
        is_named_dataset: Whether the data is a benchmark set, for which a recipe may have rules.
        hold_out_test: Whether test rows are held out of data that has none.
    """

    recipe: str | None = None
    choices: Mapping[str, Any] = field(default_factory=dict)
    vectors: str | None = None
    parent: Model | None = None
    classes: Sequence[Label] = ()
    teacher: Any = None
    unlabelled: Iterable[Text] | None = None
    is_named_dataset: bool = False
    hold_out_test: bool = False


@dataclass(frozen=True, kw_only=True)
class Run:
    """The three things that training takes."""

    splits: Splits
    settings: Settings
    sources: TrainingSources


def prepare_run(splits: Splits, request: RunRequest) -> Run:
    """Resolve the settings, split the data and sample the unlabelled texts. Nothing is trained."""
    parent = request.parent
    if parent:
        settings = continue_settings(parent.settings, request.recipe, **request.choices)
        splits = replace(splits, seen_by_parent=seen_by(parent))
    else:
        dataset = splits.name if request.is_named_dataset else None
        settings = resolve(request.recipe or DEFAULT_RECIPE, dataset, **request.choices)
    if request.hold_out_test:
        splits = splits.with_test(settings.seed)
    sources = TrainingSources(
        vectors=request.vectors,
        parent=parent,
        classes=request.classes,
        distiller=Distiller.prepare(request.teacher, request.unlabelled, settings.teacher_budget),
    )
    return Run(splits=splits, settings=settings, sources=sources)
