"""Having a costly model label a few well-chosen texts, which the teacher then spreads.

A labeller's answers are a model's guesses. They train the teacher's head, and never score anything.
"""

import functools
import hashlib
import inspect
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, Protocol

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin

from kimcnn_tf.data.class_names import ClassNames
from kimcnn_tf.data.labels import UNSEEN, Label, encode_labels
from kimcnn_tf.distillation.cache import OutputCache
from kimcnn_tf.distillation.transformer import Transformer
from kimcnn_tf.downloads.hub import PREFIX
from kimcnn_tf.errors import KimCNNError
from kimcnn_tf.progress import progress_bar

HYPOTHESIS = "This example is {}."
# A model favours some hypotheses whatever the text. That shows on texts that say nothing, and is
# taken off (contextual calibration), which needs no assumption about the classes' sizes.
CONTENT_FREE_TEXTS = ["N/A", "", "This is a text."]
MAX_CANDIDATES = 5  # classes that a zero-shot model is asked about; each costs it a pass
# Texts in one call of a function. The answers are stored after each, so a stopped run loses few.
TEXTS_PER_CALL = 10
NO_ANSWER = -2  # beside the class numbers, and UNSEEN for an answer that is no class


class Labeller(Protocol):
    """Gives some texts their class numbers, or UNSEEN, or NO_ANSWER."""

    name: str

    def label(self, texts: list[str], classes: Sequence[Label], guesses: np.ndarray) -> np.ndarray:
        """Label the texts, for which the teacher has `guesses` [texts, classes] already."""


def make_labeller(labeller: Any, class_names: ClassNames) -> Labeller:
    """Return the labeller for hf:MODEL, or for a function from texts to labels."""
    if callable(labeller):
        return FunctionLabeller(labeller)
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
        candidates = np.argsort(-guesses, axis=1, kind="stable")[:, :MAX_CANDIDATES]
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
    """A user's function from a list of texts to a list of labels, such as a call to an LLM."""

    def __init__(self, function: Callable[[list[str]], Any]) -> None:
        self.name = getattr(function, "__qualname__", type(function).__qualname__)
        self._function = function

    def label(self, texts: list[str], classes: Sequence[Label], guesses: np.ndarray) -> np.ndarray:
        """Ask the function about the texts that it has not answered before."""
        identity = json.dumps([_describe(self._function), sorted(map(str, classes))])
        cache = OutputCache(f"labeller-{hashlib.sha256(identity.encode()).hexdigest()[:40]}")
        answers = cache.get(texts)
        new_texts = [text for text in texts if text not in answers]
        with progress_bar("labeller", len(new_texts), "text") as bar:
            for start in range(0, len(new_texts), TEXTS_PER_CALL):
                batch = new_texts[start : start + TEXTS_PER_CALL]
                # Only the class is stored, since an answer that is none may quote the text.
                labels = [json.dumps(each).encode() for each in self._ask(batch, classes)]
                cache.put(batch, labels)
                answers.update(zip(batch, labels, strict=True))
                bar.update(len(batch))
        return np.array([_class_number(json.loads(answers[text]), classes) for text in texts], int)

    def _ask(self, texts: list[str], classes: Sequence[Label]) -> list[str | bool | None]:
        """Return each text's class by name, None for no answer, or False for another answer."""
        answers = self._function(list(texts))
        is_list = hasattr(answers, "__len__") and not isinstance(answers, str | bytes | dict)
        if not is_list or len(answers) != len(texts):
            raise KimCNNError(
                f"A labeller must return a label or None for each of its {len(texts)} texts; got "
                f"{answers!r:.80}. Correct the function."
            )
        numbers = [_class_number(None if each is None else str(each), classes) for each in answers]
        special = {NO_ANSWER: None, UNSEEN: False}
        return [special[n] if n in special else str(classes[n]) for n in numbers]


def _class_number(answer: str | bool | None, classes: Sequence[Label]) -> int:
    if answer is None:
        return NO_ANSWER
    if answer is False:
        return UNSEEN
    return int(encode_labels([answer], classes, multi_label=False)[0])


def _describe(function: Any, callers: tuple[Any, ...] = ()) -> list[Any]:
    """Return what tells one labeller's answers from another's: its code, and the strings it uses.

    Those include a prompt or a model's name in a variable, or in a function of the same module.
    Other values, such as a count of the calls, change without changing the answers.
    """
    values: list[Any] = []
    if isinstance(function, functools.partial):
        values = [*function.args, *function.keywords.values()]
        return [*_describe(function.func), *(each for each in values if isinstance(each, str))]
    owner = getattr(function, "__self__", None)
    if not inspect.isroutine(function):
        owner = function
        function = function.__call__
    if not hasattr(function, "__code__"):
        return [function.__qualname__]
    if owner is not None:
        values += [*getattr(owner, "__dict__", {}).values(), *vars(type(owner)).values()]
    values += inspect.getclosurevars(function).nonlocals.values()
    values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]

    description = [function.__qualname__]
    for code in _with_nested(function.__code__):
        constants = [each for each in code.co_consts if not inspect.iscode(each)]
        description += [code.co_code.hex(), code.co_names, *map(_stable_repr, constants)]
        values += [function.__globals__.get(name) for name in code.co_names]
    callers += (function,)
    for value in values:
        if isinstance(value, str):
            description.append(value)
        elif inspect.isfunction(value) and value.__module__ == function.__module__:
            description += [] if value in callers else _describe(value, callers)
    return description


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    """Yield a function's code, and that of its comprehensions and inner functions."""
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _with_nested(constant)


def _stable_repr(constant: Any) -> str:
    """Return a constant's text, which for a set would otherwise differ between processes."""
    return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
