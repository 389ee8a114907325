"""What a model makes of unlabelled texts: each class's share of them, and its typical texts.

This needs no labels, and it shows a poorly named class: one that is empty, that is far too
large, or whose typical texts are about something else.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kimcnn_tf.data.labels import Label
from kimcnn_tf.runtime.predictor import Predictor

TYPICAL_TEXTS = 5  # of each class; enough to see its topic
CONSOLE_TEXTS = 2  # of those, so that many classes still fit a few screens
CONSOLE_WIDTH = 90  # characters of a text, so that it takes one line


@dataclass(frozen=True, kw_only=True)
class ClassOverview:
    """The texts that a model gives to one class.

    Attributes:
        share: The share of all the texts that it gets.
        typical_texts: Those of its texts that have the highest scores, the highest first.
    """

    label: Label
    share: float
    typical_texts: list[str]

    @property
    def lines(self) -> list[str]:
        """The class's share and its first typical texts, for the console."""
        lines = [f"{self.share:6.1%}  {self.label}"]
        for text in self.typical_texts[:CONSOLE_TEXTS]:
            lines.append(textwrap.indent(_one_line(text), " " * 10))
        return lines


def summarize_classes(predictor: Predictor, texts: Sequence[str]) -> list[ClassOverview]:
    """Return an overview of every class of a single-label model, the largest first."""
    probabilities = predictor.probabilities(list(texts))
    y_pred = probabilities.argmax(axis=1)
    surest_first = np.argsort(-probabilities.max(axis=1), kind="stable")
    classes = []
    for class_id, label in enumerate(predictor.model.classes):
        rows = surest_first[y_pred[surest_first] == class_id]
        typical_texts = [texts[row] for row in rows[:TYPICAL_TEXTS]]
        classes.append(
            ClassOverview(label=label, share=len(rows) / len(texts), typical_texts=typical_texts)
        )
    return sorted(classes, key=lambda each: -each.share)


def _one_line(text: str) -> str:
    """Return the start of a text. `textwrap.shorten` would drop all of one without spaces."""
    line = " ".join(text.split())
    if len(line) > CONSOLE_WIDTH:
        return line[: CONSOLE_WIDTH - 1] + "…"
    return line
