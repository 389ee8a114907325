"""The array program that the SavedModel, the ONNX file and `Vocabulary.layer` share.

It is written once, in the operations of `arrays.Tensor`, and imports neither TensorFlow nor onnx:

    arrays.py              `Tensor`, and the helpers that are built on it
    encoder.py             where to start: from code points to the word ids that a model reads
    tokenizer.py           normalizes the characters, and groups them into tokens
    words.py               finds each token's word ids
    spelling.py            corrects a token that the vocabulary lacks
    pieces.py              splits one into pieces
    windows.py             sums the products of words and filters over windows, and pools them
    bag_of_words.py        weighs each text's words for the bag-of-words branch

`thresholds.py` gives the thresholds that the SavedModel and the ONNX file store.

Each of these needs its library:

    onnx_arrays.py         `Tensor` in standard ONNX operators
    tensorflow_arrays.py   `Tensor` in stock TensorFlow operations
    tensorflow_encoder.py  from TensorFlow's strings to word ids, with any tokenizer
"""
