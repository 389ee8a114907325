"""TF-IDF and fastText as the accuracy table runs them, and the search for their settings.

A peer is an object with some settings, `fit(rows)` and `logits(texts)`, whose columns are the
sorted classes of the rows that it was fitted on.
"""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cleaning import clean
from corpora import split
from scipy import special
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from kimcnn_tf.scoring.calibration import fit_thresholds

HELD_OUT_SHARE = 0.2
SVM_COSTS = (0.1, 0.5, 2.5)
MARGIN_SCALE = 3  # makes an SVM's margins about as wide as logits, for the grid of thresholds
FASTTEXT_RATES = (0.2, 1.0)
FASTTEXT_EPOCHS = (3, 10, 30, 100, 300)
MAX_FASTTEXT_UPDATES = 400_000  # rows times epochs: few rows need many epochs, and many need few
FASTTEXT_DIMENSIONS = 32  # the default 100 took three times as long, for under a point on dev rows
FASTTEXT_BUCKETS = 300_000  # for bigrams. The default 2 million take longer to fill than to train
# Each thread initializes a tenth of fastText's embeddings. With fewer, the rest is left as it was
# found in memory, and training can end in "Encountered NaN".
FASTTEXT_THREADS = 11


def classes_of(rows):
    """Return the sorted classes that occur in the rows."""
    if rows.multi_label:
        return sorted(set(itertools.chain.from_iterable(rows.labels)))
    return sorted(set(rows.labels))


def indicators(label_lists, classes):
    """Return multi-label rows' labels as a [rows, classes] matrix of 0 and 1."""
    return MultiLabelBinarizer(classes=classes).fit_transform(label_lists)


@dataclass(kw_only=True)
class Tfidf:
    """A linear SVM on the TF-IDF of n-grams, of words or of characters."""

    characters: bool
    max_ngram: int
    cost: float

    @classmethod
    def grid(cls, num_rows, characters):
        """Return the candidates, which are the same for any number of rows."""
        ngrams = (1, 2, 3) if characters else (1, 2)
        return [
            cls(characters=characters, max_ngram=max_ngram, cost=cost)
            for max_ngram, cost in itertools.product(ngrams, SVM_COSTS)
        ]

    def fit(self, rows):
        self.classes = classes_of(rows)
        self.vectorizer = self._vectorizer()
        self.svm = LinearSVC(C=self.cost, dual=True, tol=0.1, random_state=0)
        targets = rows.labels
        if rows.multi_label:
            self.svm = OneVsRestClassifier(self.svm)
            targets = indicators(rows.labels, self.classes)
        self.svm.fit(self.vectorizer.fit_transform(rows.texts), targets)

    def logits(self, texts):
        margins = self.svm.decision_function(self.vectorizer.transform(texts))
        if margins.ndim == 1:
            margins = np.column_stack([-margins, margins])
        return MARGIN_SCALE * margins

    def _vectorizer(self):
        token_pattern = r"\S" if self.characters else r"\w+|[^\w\s]"
        return TfidfVectorizer(
            ngram_range=(1, self.max_ngram), sublinear_tf=True, token_pattern=token_pattern
        )


class CharacterTfidf(Tfidf):
    """The same, with the character n-grams of each word beside the words."""

    @classmethod
    def grid(cls, num_rows, characters):
        """Return the candidates, which differ in their cost alone."""
        return [cls(characters=characters, max_ngram=2, cost=cost) for cost in SVM_COSTS]

    def _vectorizer(self):
        ngrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        return make_union(super()._vectorizer(), ngrams)


@dataclass(kw_only=True)
class FastText:
    """fastText's classifier, without pretrained vectors, after its tutorial's cleaning."""

    characters: bool
    max_ngram: int
    epochs: int
    rate: float

    character_ngrams = {}

    @classmethod
    def grid(cls, num_rows, characters):
        """Return the candidates, with the two longest trainings that the rows allow."""
        epochs = [count for count in FASTTEXT_EPOCHS if count * num_rows <= MAX_FASTTEXT_UPDATES]
        if len(epochs) < 2:
            epochs = FASTTEXT_EPOCHS[:2]
        return [
            cls(characters=characters, max_ngram=max_ngram, epochs=count, rate=rate)
            for max_ngram, count, rate in itertools.product((1, 2), epochs[-2:], FASTTEXT_RATES)
        ]

    def fit(self, rows):
        import fasttext

        self.classes = classes_of(rows)
        names = {label: f"__label__{index}" for index, label in enumerate(self.classes)}
        lines = []
        for text, row_labels in zip(rows.texts, rows.labels, strict=True):
            labels = row_labels if rows.multi_label else [row_labels]
            prefix = " ".join(names[label] for label in labels)
            lines.append(f"{prefix} {self._line(text)}\n")
        np.random.default_rng(0).shuffle(lines)  # fastText reads its file in order
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "train.txt"
            path.write_text("".join(lines), "utf-8")
            self.model = fasttext.train_supervised(
                str(path),
                epoch=self.epochs,
                lr=self.rate,
                wordNgrams=self.max_ngram,
                loss="ova" if rows.multi_label else "softmax",
                dim=FASTTEXT_DIMENSIONS,
                bucket=FASTTEXT_BUCKETS,
                thread=FASTTEXT_THREADS,
                verbose=0,
                **self.character_ngrams,
            )

    def logits(self, texts):
        # The same product as in `predict`, which gives only sorted, rounded probabilities.
        vectors = np.array([self.model.get_sentence_vector(self._line(text)) for text in texts])
        class_ids = [int(name.removeprefix("__label__")) for name in self.model.labels]
        return vectors @ self.model.get_output_matrix()[np.argsort(class_ids)].T

    def _line(self, text):
        """Return a text as tokens with spaces between them."""
        if self.characters:
            text = " ".join(text)
        return " ".join(clean(text).split())


class CharacterFastText(FastText):
    """The same with character n-grams, which is its accurate setting outside English."""

    character_ngrams = {"minn": 3, "maxn": 6}


@dataclass(frozen=True, kw_only=True)
class Choice:
    """A peer with its score on the held-out rows, and its thresholds for multi-label data."""

    peer: Tfidf | FastText
    held_out_score: float
    thresholds: list[float] | None


def predict(peer, texts, thresholds):
    """Return a fitted peer's label for each text or, given thresholds, its list of labels."""
    logits = peer.logits(texts)
    classes = np.array(peer.classes)
    if thresholds is None:
        return classes[logits.argmax(axis=1)].tolist()
    return [classes[applies].tolist() for applies in special.expit(logits) >= thresholds]


def tune(kind, task, characters, seed):
    """Return the candidate of `kind` that does best on the dev rows, or on held-out training rows.

    The measure is accuracy, or macro-F1 for multi-label data. The test rows are never read.
    """
    train = task.train
    held_out = task.dev
    if held_out is None:
        parts = _hold_out(train, seed)
        train = parts.train
        held_out = parts.test

    best = None
    candidates = kind.grid(len(train), characters)
    while candidates:
        peer = candidates.pop(0)  # so that only the best model stays in memory
        try:
            peer.fit(train)
        except RuntimeError as error:  # fastText can diverge at a high rate
            print(f"Left out {peer}: {error}", flush=True)
            continue
        choice = _score_held_out(peer, held_out)
        if best is None or choice.held_out_score > best.held_out_score:
            best = choice
    return best


def _hold_out(rows, seed):
    """Hold out a share of the rows, with at least one of each class if they have one label each."""
    if rows.multi_label:
        return split(rows, seed, test_size=HELD_OUT_SHARE)
    size = max(round(HELD_OUT_SHARE * len(rows)), len(classes_of(rows)))
    return split(rows, seed, test_size=size, stratify=rows.labels)


def _score_held_out(peer, rows):
    """Score a fitted peer. Its thresholds are chosen by the rule that kimcnn uses for its own."""
    if not rows.multi_label:
        accuracy = np.mean(np.array(predict(peer, rows.texts, None)) == rows.labels)
        return Choice(peer=peer, held_out_score=float(accuracy), thresholds=None)
    logits = peer.logits(rows.texts)
    y_true = indicators(rows.labels, peer.classes)
    thresholds = fit_thresholds(logits, y_true)
    y_pred = special.expit(logits) >= thresholds
    macro_f1 = f1_score(y_true, y_pred, average="macro", zero_division=0)
    return Choice(peer=peer, held_out_score=float(macro_f1), thresholds=thresholds)
