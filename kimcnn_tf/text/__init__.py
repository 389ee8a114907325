"""Turn raw texts into tokens, and tokens into word ids.

Start reading at `Encoder`, in vocabulary.py. Other packages mostly use these three modules:

    vocabulary.py       `Encoder`, which is a tokenizer with a vocabulary and returns word ids
    tokenizer.py        `Tokenizer`, which splits texts into tokens
    texts.py            raw texts, how much of a long one is read, and chunks of them

With any tokenizer, shapes.py reads an unknown number or id as its shape, such as "<10 digits>".

The default tokenizer needs no TensorFlow, and encodes a text without a string for each token:

    characters.py       its rules, as a table that is saved with each model
    utf8.py             a batch of texts as one buffer of bytes, and its decoding
    scan.py             applies the rules in compiled loops, and hashes each token to a key
    index.py            defines that hash, and looks up a key's word id
    spelling.py         corrects an unknown token to a word that is one typo away

The other tokenizers are regular expressions, in patterns.py, and need TensorFlow.
"""
