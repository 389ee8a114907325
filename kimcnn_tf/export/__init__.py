"""The model outside Python: the SavedModel, the ONNX file and `Vocabulary.layer`.

They share one array program, which imports neither TensorFlow nor onnx:

    arrays              `Tensor`, whose expressions read like NumPy's
    tokenizer           normalizes the characters, and groups them into tokens
    encoder             where to start: from code points to the word ids that a model reads
    layers              the convolution, the pooling and the input of the bag-of-words branch

Each library has a back end for `Tensor`, and a writer:

    tensorflow_arrays   `Tensor` in stock TensorFlow operations
    serving_graph       from raw texts to probabilities
    saved_model         adds a version to a TF Serving base path
    onnx_arrays         `Tensor` in standard ONNX operators
    onnx_file           writes the ONNX file
"""
