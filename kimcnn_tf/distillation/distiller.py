"""From a teacher and a backlog to texts with targets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from kimcnn_tf.config import DEFAULT_TEACHER
from kimcnn_tf.data.examples import Examples, Splits, fingerprints
from kimcnn_tf.data.labels import Label, encode_labels, label_key
from kimcnn_tf.distillation.backlog import MAX_CHARACTERS, sample
from kimcnn_tf.distillation.head import fit_head
from kimcnn_tf.distillation.transformer import Transformer, require_extra
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.hub import PREFIX
from kimcnn_tf.progress import logger
from kimcnn_tf.text.texts import Text, to_bytes

log = logger(__name__)

MAX_HEAD_ROWS = 10_000  # a linear head gains little from more
Answer = Callable[[Sequence[str]], np.ndarray]  # probabilities, in the order of the classes


@dataclass(frozen=True)
class PseudoLabels:
    texts: list[str]
    targets: np.ndarray  # [texts, classes]
    predict_proba: Answer  # for any other text
    teacher: str
    revision: str | None


@dataclass(frozen=True)
class Distiller:
    teacher: Any  # a Transformer, or a fitted object with `predict_proba` and `classes_`
    backlog: list[str]

    @classmethod
    def prepare(
        cls, teacher: Any, unlabelled: Iterable[Text] | None, budget: int
    ) -> Distiller | None:
        """From the user's arguments. Whatever is wrong with them shows now, before any work."""
        if teacher is None and unlabelled is None:
            return None
        teacher = DEFAULT_TEACHER if teacher is None else teacher
        is_named = isinstance(teacher, str) and teacher.startswith(PREFIX)
        if is_named:
            require_extra()
        elif not (hasattr(teacher, "predict_proba") and hasattr(teacher, "classes_")):
            raise KimCNNError(
                "A teacher must be hf:REPO, hf:FOLDER, or a fitted object with predict_proba and "
                f"classes_; got {teacher!r:.80}. Add the prefix, or fit the object first."
            )
        if unlabelled is None:
            log.warning(
                "A teacher has nothing to add without unlabelled texts, so the model trains alone. "
                "Pass them with --unlabelled FILE, or fit(unlabelled=...)."
            )
            return None
        backlog = sample(unlabelled, budget)
        return cls(Transformer(teacher) if is_named else teacher, backlog)

    def pseudo_label(
        self, splits: Splits, classes: Sequence[Label], multi_label: bool
    ) -> PseudoLabels | None:
        """Only the training labels are used. The texts of any split are left out."""
        parts = [part for part in (splits.train, splits.dev, splits.test) if part]
        taken = np.concatenate([_fingerprints(part.strings) for part in parts])
        is_new = ~np.isin(_fingerprints(self.backlog), taken)
        texts = [text for text, new in zip(self.backlog, is_new, strict=True) if new]
        if not texts:
            log.warning("Every unlabelled text is among the labelled, so the model trains alone.")
            return None

        teacher = self.teacher
        if not isinstance(teacher, Transformer):
            answer = _of_object(teacher, classes)
            return PseudoLabels(texts, answer(texts), answer, type(teacher).__name__, None)
        log.info("Teacher: %s, for %s texts", teacher.source, f"{len(texts):,}")
        if teacher.classes:
            answer = _of_classifier(teacher, classes, multi_label)
            targets = answer(texts)
        else:
            targets, answer = _of_encoder(teacher, splits.train, texts, classes, multi_label)
        return PseudoLabels(texts, targets, answer, teacher.source, teacher.repository.revision)


def _fingerprints(texts: Iterable[str]) -> np.ndarray:
    return fingerprints(to_bytes(text.strip()[:MAX_CHARACTERS]) for text in texts)


def _of_encoder(
    encoder: Transformer,
    train: Examples,
    texts: list[str],
    classes: Sequence[Label],
    multi_label: bool,
) -> tuple[np.ndarray, Answer]:
    train = train.take(np.random.default_rng(0).permutation(len(train))[:MAX_HEAD_ROWS])
    truth = encode_labels(train.labels, classes, multi_label=True).astype(np.float32)
    targets, head = fit_head(encoder.outputs(train.strings + texts), truth, multi_label)
    return targets, lambda others: head(encoder.outputs(others))


def _of_classifier(teacher: Transformer, classes: Sequence[Label], multi_label: bool) -> Answer:
    assert teacher.classes
    names = [name.removeprefix("LABEL_") for name in teacher.classes]  # an unnamed class's number
    order = _matching(names, classes)
    if teacher.multi_label != multi_label:
        raise KimCNNError(
            f"A teacher and its data must both be multi-label, or neither; only the "
            f"{'data' if multi_label else 'teacher'} is. Choose a sentence encoder instead."
        )

    def answer(texts: Sequence[str]) -> np.ndarray:
        logits = teacher.outputs(texts)[:, order]
        return special.expit(logits) if multi_label else special.softmax(logits, axis=1)

    return answer


def _of_object(teacher: Any, classes: Sequence[Label]) -> Answer:
    # scikit-learn's multi-output models have classes, and probabilities, for each output.
    by_output = isinstance(teacher.classes_, list) and np.ndim(teacher.classes_[0]) == 1
    names = range(len(teacher.classes_)) if by_output else teacher.classes_
    order = _matching(np.asarray(names, object).tolist(), classes)

    def answer(texts: Sequence[str]) -> np.ndarray:
        found = teacher.predict_proba(list(texts))
        if by_output:  # an output that never saw a 1 has no column for it
            pairs = zip(found, teacher.classes_, strict=True)
            found = np.transpose([p @ (np.asarray(values) == 1) for p, values in pairs])
        found = np.asarray(found, np.float32)
        if found.shape != (len(texts), len(order)) or not ((found >= 0) & (found <= 1.001)).all():
            raise KimCNNError(
                f"A teacher's predict_proba must give [{len(texts)}, {len(order)}] numbers from 0 "
                f"to 1; got shape {found.shape}, starting {found.ravel()[:3]}. Check the teacher."
            )
        return found[:, order]

    return answer


def _matching(theirs: Sequence[Label], classes: Sequence[Label]) -> list[int]:
    """The teacher's column for each class."""
    columns = {label_key(name): i for i, name in enumerate(theirs)}
    if set(columns) != set(map(label_key, classes)) or len(columns) != len(theirs):
        raise KimCNNError(
            f"A teacher's classes must be the data's, {list(classes[:8])}; got {list(theirs[:8])}. "
            "Rename the labels, or choose a sentence encoder."
        )
    return [columns[label_key(label)] for label in classes]
