"""Pretrained vectors: from the value of `--vectors` to the initial embedding matrix.

By default a model's words are a transformer's own pieces. Any other model describes the words that
it needs in a `VectorRequest`, and gets their vectors from `load_vectors`. Both pass their vectors
to `embedding_matrix`.

    sources      where to start: it has both functions, and a new source goes here
    language     tells from the texts which of the default sources suits them
    pieces       a transformer's pieces as a vocabulary
    request      which words to keep, since a source can be larger than memory
    files        reads word2vec, GloVe and fastText files
    subwords     builds the vectors of whole words from a transformer's pieces
    transformer  reads a transformer's tokenizer and embedding table
"""
