"""Pretrained word vectors: from the value of `--vectors` to the initial embedding matrix.

Training describes the words that it needs in a `VectorRequest`, gets their vectors from
`load_vectors`, and passes those to `embedding_matrix`.

    sources    where to start: `load_vectors` chooses the reader, and a new source goes here
    request    which words to keep, since a source can be larger than memory
    files      reads word2vec, GloVe and fastText files
    hub        builds word vectors from a transformer's embedding table, with `subwords`
    matrix     orders the vectors by word id, and fills in the words that have none
"""
