"""From a source of word vectors to the embedding matrix."""
