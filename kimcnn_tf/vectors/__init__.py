"""Pretrained word vectors: from the value of `--vectors` to the initial embedding matrix.

Training describes the words that it needs in a `VectorRequest`, gets their vectors from
`load_vectors`, and passes those to `embedding_matrix`.

    sources    where to start: it has both functions, and a new source goes here
    request    which words to keep, since a source can be larger than memory
    files      reads word2vec, GloVe and fastText files
    subwords   builds word vectors from a transformer's embedding table
"""
