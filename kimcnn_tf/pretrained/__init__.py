"""Pretrained vectors: from the value of `--vectors` to the initial embedding matrix.

By default a model's words are a transformer's own pieces. Any other model describes the words that
it needs in a `VectorRequest`, and gets their vectors from `load_vectors`. Both pass their vectors
to `embedding_matrix`.

    sources           where to start: it has both functions, and a new source goes here
    pieces            a transformer's pieces as a vocabulary, and which default suits some texts
    embedding_table   reads a transformer's tokenizer and table, and makes vectors of whole words
    vector_files      reads the words that are asked for from word2vec, GloVe and fastText files
    downloads         fetches files and models, and keeps them in the cache
"""
