"""Turn raw texts into tokens, and tokens into word ids.

Start reading at `Encoder`, in vocabulary.py. Other packages mostly use these modules:

    vocabulary.py       `Encoder`, which is a tokenizer with a vocabulary and returns word ids
    tokenizer.py        `Tokenizer`, which splits texts into tokens
    texts.py            raw texts, how much of a long one is read, and chunks of them

The default tokenizer needs no TensorFlow, and encodes a text without a string for each token:

    characters.py       its rules, as a table that is saved with each model, and UTF-8
    scan.py             applies the rules in compiled loops, and hashes each token to a key
    index.py            defines that hash, and looks up words and pieces by it
    reading.py          turns tokens into ids, and says how one is read that the vocabulary lacks
    spelling.py         reads such a token as the word that it stretches or misspells

The other tokenizers are regular expressions, in patterns.py, and need TensorFlow.
"""
