"""Loading vectors as training does."""

import pytest
import toy

from kimcnn_tf.pretrained.sources import Corpus, load_vectors
from kimcnn_tf.pretrained.vector_files import VectorRequest


@pytest.fixture
def load():
    def run(source, words, reserve_words=30_000, dimensions=300, seed=0, spell=str.lower):
        """Load the vectors of some words, with the toy texts as the corpus."""
        sentences = [text.split() for text in toy.corpus()[0]]
        request = VectorRequest(
            words=words, reserve=reserve_words, dimensions=dimensions, spell=spell
        )
        corpus = Corpus(sentences=lambda: sentences, min_count=1, max_words=1000, seed=seed)
        return load_vectors(str(source), request, corpus)

    return run
