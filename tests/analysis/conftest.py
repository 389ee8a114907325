import pytest
import toy
from sklearn.base import clone


@pytest.fixture(scope="session")
def multi_label_corpus():
    """Pairs of toy texts, joined. Half of the pairs have one label, and half have two."""
    texts, labels = toy.corpus()
    partners = [*range(120), *range(1, 121)]
    joined_texts = [f"{texts[i]} {texts[j]}" for i, j in enumerate(partners)]
    label_sets = [sorted({labels[i], labels[j]}) for i, j in enumerate(partners)]
    return joined_texts, label_sets


@pytest.fixture(scope="session")
def multi_label_classifier(classifier, multi_label_corpus):
    return clone(classifier).fit(*multi_label_corpus)
