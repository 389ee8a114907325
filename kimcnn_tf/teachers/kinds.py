"""The three kinds of teacher, and the labellers that may help one.

Each has `predict_proba(texts)`, which returns [num_texts, num_classes] probabilities whose columns
are in the order of the data's classes.

A labeller is a costly model that labels a few well-chosen texts, which the teacher then spreads.
Its answers are a model's guesses. They train the teacher's head, and never score anything.
"""

import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin

from kimcnn_tf.data.classes import ClassNames
from kimcnn_tf.data.examples import Examples, sample_copies
from kimcnn_tf.data.labels import LABELS_SHOWN, UNSEEN, Label, RowLabels, encode_labels, label_key
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.pretrained.downloads import PREFIX
from kimcnn_tf.progress import progress_bar
from kimcnn_tf.scoring.calibration import Output
from kimcnn_tf.teachers.heads import LabelHead, NamedHead
from kimcnn_tf.teachers.transformer import UNNAMED_CLASS_PREFIX, OutputCache, Transformer

MAX_HEAD_ROWS = 10_000  # labelled rows; a linear head gains little from more
MAX_PROBABILITY = 1.001  # leaves room for an estimator's rounding

HYPOTHESIS = "This example is {}."
# A model favours some hypotheses whatever the text. That shows on texts that say nothing, and is
# taken off (contextual calibration), which needs no assumption about the classes' sizes.
CONTENT_FREE_TEXTS = ["N/A", "", "This is a text."]
MAX_HYPOTHESES = 5  # classes that a zero-shot model is asked about; each costs it a pass
# Texts in one call of a function. The answers are stored after each, so a stopped run loses few.
TEXTS_PER_CALL = 10
NO_ANSWER = -2  # beside the class numbers, and UNSEEN for an answer that is no class


class EncoderTeacher:
    """A pretrained sentence encoder, with a head that is fitted to the labels and class names."""

    def __init__(
        self,
        encoder: Transformer,
        classes: Sequence[Label],
        output: Output,
        class_names: ClassNames | None = None,
    ) -> None:
        self._encoder = encoder
        self._classes = classes
        self._head: LabelHead | NamedHead = LabelHead(output)
        self._name_rows: list[tuple[str, RowLabels]] = []
        if class_names and output is Output.SIGMOID:  # prototypes give each text one class
            phrases = zip(class_names.phrases(classes), classes, strict=True)
            self._name_rows = [(phrase, (label,)) for phrase, label in phrases]
        elif class_names:
            named = [label for label in classes if label != class_names.other]
            other = None if class_names.other is None else list(classes).index(class_names.other)
            self._head = NamedHead(encoder.outputs(class_names.phrases(named)), other)

    def fit_predict_proba(self, train: Examples, unlabelled: list[str]) -> np.ndarray:
        """Fit the head to both sets of texts, and return the unlabelled ones' probabilities."""
        train = train.take(sample_copies(train.keys))  # the head cross-validates
        shuffled = np.random.default_rng(0).permutation(len(train))
        train = train.take(shuffled[:MAX_HEAD_ROWS])
        labels = [*train.labels, *(label for _, label in self._name_rows)]
        texts = [*train.strings, *(name for name, _ in self._name_rows), *unlabelled]
        # The head takes a 0 or a 1 for each class, whether or not the task is multi-label.
        y_true = encode_labels(labels, self._classes, as_matrix=True).astype(np.float32)
        return self._head.fit_predict_proba(self._encoder.outputs(texts), y_true)

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        """Return the probabilities of texts that the head was not fitted to."""
        return self._head.predict_proba(self._encoder.outputs(texts))


class ClassifierTeacher:
    """A transformer that is already fine-tuned for the data's classes."""

    def __init__(self, classifier: Transformer, classes: Sequence[Label], output: Output) -> None:
        assert classifier.classes
        # LABEL_0, LABEL_1 and so on match data whose labels are 0, 1 and so on.
        names = classifier.classes
        if set(names) != set(classes):
            names = [name.removeprefix(UNNAMED_CLASS_PREFIX) for name in names]
        self._columns = _match_columns(names, classes)
        if classifier.output != output:
            which = "data" if output is Output.SIGMOID else "teacher"
            raise KimCNNError(
                f"A teacher and its data must both be multi-label, or neither; only the {which} "
                "is. Choose a sentence encoder as the teacher instead."
            )
        self._classifier = classifier

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        logits = self._classifier.outputs(texts)[:, self._columns]
        return self._classifier.output.probabilities(logits)


class EstimatorTeacher:
    """A fitted object that has `predict_proba` and `classes_`, such as a scikit-learn pipeline."""

    def __init__(self, estimator: Any, classes: Sequence[Label]) -> None:
        self._estimator = estimator
        self._is_multi_output = is_multi_output(estimator)
        self._columns = _match_columns(estimator_classes(estimator), classes)

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        """Return the estimator's probabilities, after checking their shape and range."""
        predicted = self._estimator.predict_proba(list(texts))
        if self._is_multi_output:
            predicted = self._probabilities_of_one(predicted)
        probabilities = np.asarray(predicted, np.float32)

        expected_shape = (len(texts), len(self._columns))
        in_range = (probabilities >= 0) & (probabilities <= MAX_PROBABILITY)
        if probabilities.shape != expected_shape or not in_range.all():
            raise KimCNNError(
                "A teacher's predict_proba must return numbers from 0 to 1, in the shape "
                f"{expected_shape}; got the shape {probabilities.shape}, starting with "
                f"{probabilities.ravel()[:3]}. Check the teacher."
            )
        return probabilities[:, self._columns]

    def _probabilities_of_one(self, outputs: list[np.ndarray]) -> np.ndarray:
        """Turn each output's [num_texts, num_values] into a column: the probability of a 1."""
        columns = []
        for probabilities, values in zip(outputs, self._estimator.classes_, strict=True):
            # An output that never saw a 1 has no column for it, and this product gives it zeros.
            is_one = np.asarray(values) == 1
            columns.append(probabilities @ is_one)
        return np.transpose(columns)


def is_multi_output(estimator: Any) -> bool:
    """Return whether an estimator's `classes_` lists the values, 0 and 1, of each output."""
    return isinstance(estimator.classes_, list) and np.ndim(estimator.classes_[0]) == 1


def estimator_classes(estimator: Any) -> list[Label]:
    """Return an estimator's classes. Each output of a multi-output one is a class to us."""
    if is_multi_output(estimator):
        return list(range(len(estimator.classes_)))
    return np.asarray(estimator.classes_, object).tolist()


def _match_columns(teacher_classes: Sequence[Label], classes: Sequence[Label]) -> list[int]:
    """Return the teacher's column for each of the data's classes, which must be the same set."""
    column_of = {label_key(name): column for column, name in enumerate(teacher_classes)}
    keys = [label_key(label) for label in classes]
    has_duplicates = len(column_of) != len(teacher_classes)
    if has_duplicates or set(column_of) != set(keys):
        raise KimCNNError(
            f"A teacher's classes must be the data's. The data has {_describe(classes)}, and the "
            f"teacher has {_describe(teacher_classes)}. Rename the labels, or choose a sentence "
            "encoder as the teacher."
        )
    return [column_of[key] for key in keys]


def _describe(classes: Sequence[Label]) -> str:
    """List the first few classes, and say how many are left out."""
    shown = str(list(classes[:LABELS_SHOWN]))
    if len(classes) > LABELS_SHOWN:
        return f"{shown} and {len(classes) - LABELS_SHOWN:,} more"
    return shown


class Labeller(Protocol):
    """Gives some texts their class numbers, or UNSEEN, or NO_ANSWER."""

    name: str

    def label(self, texts: list[str], classes: Sequence[Label], guesses: np.ndarray) -> np.ndarray:
        """Label the texts, for which the teacher has `guesses` [texts, classes] already."""


def make_labeller(labeller: Any, class_names: ClassNames, name: str | None = None) -> Labeller:
    """Return the labeller for hf:MODEL, or for a function from texts to labels with its `name`."""
    if name is not None and not (callable(labeller) and isinstance(name, str) and name.strip()):
        raise KimCNNError(
            f"labeller_name must be a string that names a function; got {name!r:.80} for "
            f"{labeller!r:.80}. Correct it, or leave it out."
        )
    if callable(labeller):
        return FunctionLabeller(labeller, name)
    if isinstance(labeller, str) and labeller.startswith(PREFIX):
        return ZeroShotLabeller(Transformer(labeller), class_names)
    raise KimCNNError(
        "A labeller must be hf:REPO, hf:FOLDER, or a function from a list of texts to a list of "
        f"labels; got {labeller!r:.80}. Put hf: before a name."
    )


def choose_texts(vectors: np.ndarray, count: int) -> np.ndarray:
    """Return the rows of about `count` typical texts, one from each cluster of the vectors.

    Unlike a random sample, these reach the small classes too.
    """
    if len(vectors) <= count:
        return np.arange(len(vectors))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = MiniBatchKMeans(count, n_init=1, random_state=0).fit(vectors)
    return np.unique(pairwise_distances_argmin(clusters.cluster_centers_, vectors))


class ZeroShotLabeller:
    """A model of natural language inference (NLI), which judges a sentence about each class."""

    def __init__(self, model: Transformer, class_names: ClassNames) -> None:
        self.name = model.source
        self._model = model
        self._class_names = class_names
        outputs = [name.lower() for name in model.classes or ()]
        if "entailment" not in outputs:
            raise KimCNNError(
                f"A labeller needs an output called entailment; {model.source} has {outputs[:5]}. "
                "Choose an NLI model such as hf:facebook/bart-large-mnli, or pass a fine-tuned "
                "classifier as the teacher."
            )
        self._entailment = outputs.index("entailment")

    def label(self, texts: list[str], classes: Sequence[Label], guesses: np.ndarray) -> np.ndarray:
        """Give each text that one of its likeliest classes whose sentence it most entails."""
        candidates = np.argsort(-guesses, axis=1, kind="stable")[:, :MAX_HYPOTHESES]
        entailments = np.full(guesses.shape, -np.inf)
        for class_id, phrase in enumerate(self._class_names.phrases(classes)):
            is_asked = (candidates == class_id).any(axis=1) & np.isfinite(guesses[:, class_id])
            rows = np.flatnonzero(is_asked)
            if len(rows):
                hypothesis = HYPOTHESIS.format(phrase)
                logits = self._model.outputs([texts[row] for row in rows], hypothesis)
                bias = self._model.outputs(CONTENT_FREE_TEXTS, hypothesis).mean(axis=0)
                entailments[rows, class_id] = (logits - bias)[:, self._entailment]
        return entailments.argmax(axis=1)


class FunctionLabeller:
    """A user's function from a list of texts to a list of labels, such as a call to an LLM.

    Nothing in a function tells whether it still answers as it did. So its answers outlive this
    object, which serves one run, only under a `name` that the user gives.
    """

    def __init__(self, function: Callable[[list[str]], Any], name: str | None = None) -> None:
        self.name = name or str(getattr(function, "__qualname__", type(function).__qualname__))
        self._function = function
        self._cache_name = name
        self._answers: dict[str, str | bool | None] = {}  # by text; False is no class

    def label(self, texts: list[str], classes: Sequence[Label], guesses: np.ndarray) -> np.ndarray:
        """Ask the function about the texts that it has not answered before."""
        cache = self._open_cache(classes)
        if cache:
            self._answers |= {text: json.loads(each) for text, each in cache.get(texts).items()}
        new_texts = [text for text in dict.fromkeys(texts) if text not in self._answers]
        with progress_bar("labeller", len(new_texts), "text") as bar:
            for start in range(0, len(new_texts), TEXTS_PER_CALL):
                batch = new_texts[start : start + TEXTS_PER_CALL]
                answers = self._ask(batch)
                self._answers.update(zip(batch, answers, strict=True))
                if cache:
                    cache.put(batch, [_stored_answer(each, classes) for each in answers])
                bar.update(len(batch))
        return np.array([_class_number(self._answers[text], classes) for text in texts], int)

    def _open_cache(self, classes: Sequence[Label]) -> OutputCache | None:
        """Return the answers on disk for this name and these classes, or None without a name."""
        if self._cache_name is None:
            return None
        identity = json.dumps([self._cache_name, sorted(map(str, classes))])
        return OutputCache(f"labeller-{hashlib.sha256(identity.encode()).hexdigest()[:40]}")

    def _ask(self, texts: list[str]) -> list[str | None]:
        """Return the function's answer for each text as a string, or None for no answer."""
        answers = self._function(list(texts))
        is_list = hasattr(answers, "__len__") and not isinstance(answers, str | bytes | dict)
        if not is_list or len(answers) != len(texts):
            raise KimCNNError(
                f"A labeller must return a label or None for each of its {len(texts)} texts; got "
                f"{answers!r:.80}. Correct the function."
            )
        return [None if each is None else str(each) for each in answers]


def _stored_answer(answer: str | None, classes: Sequence[Label]) -> bytes:
    """Return an answer as JSON. One that is no class may quote the text, so it becomes false."""
    number = _class_number(answer, classes)
    special = {NO_ANSWER: None, UNSEEN: False}
    return json.dumps(special[number] if number in special else str(classes[number])).encode()


def _class_number(answer: str | bool | None, classes: Sequence[Label]) -> int:
    if answer is None:
        return NO_ANSWER
    if answer is False:
        return UNSEEN
    return int(encode_labels([answer], classes, as_matrix=False)[0])
