"""Having a costly model label a few well-chosen texts, which the teacher then spreads.

A labeller's answers are a model's guesses. They train the teacher's head, and never score anything.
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

from kimcnn_tf.data.class_names import ClassNames
from kimcnn_tf.data.labels import UNSEEN, Label, encode_labels
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.pretrained.hub import PREFIX
from kimcnn_tf.progress import progress_bar
from kimcnn_tf.teachers.cache import OutputCache
from kimcnn_tf.teachers.transformer import Transformer

HYPOTHESIS = "This example is {}."
# A model favours some hypotheses whatever the text. That shows on texts that say nothing, and is
# taken off (contextual calibration), which needs no assumption about the classes' sizes.
CONTENT_FREE_TEXTS = ["N/A", "", "This is a text."]
MAX_HYPOTHESES = 5  # classes that a zero-shot model is asked about; each costs it a pass
# Texts in one call of a function. The answers are stored after each, so a stopped run loses few.
TEXTS_PER_CALL = 10
NO_ANSWER = -2  # beside the class numbers, and UNSEEN for an answer that is no class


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
