"""Predict with a trained model, in NumPy and compiled loops, without TensorFlow.

Start reading at `Predictor`, in predictor.py. It turns a text into scores in four steps:

1. Encode. `text.vocabulary.Encoder` splits the text into tokens, and looks up each one's id.
2. Look up. The id selects a row of the precomputed table (table.py), which holds the products of
   that word's embedding with every filter. This replaces the embedding layers and all the
   multiplications of the convolutions.
3. Pool. `max_pool` (table.py) adds up the products of each window of tokens, and keeps each
   filter's greatest sum. This is the convolution and the max-over-time pooling in one pass. For an
   integer table, unrolled.py finds the same sums faster, in code made for the model's shape.
4. Classify. `Scorer` (scorer.py) adds the filters' biases and applies the activation, which gives
   the text's feature vector. The dense layers turn that into logits, and a softmax turns those into
   probabilities. A multi-label model has a sigmoid for each class instead.

If the model has a bag-of-words branch, step 4 also scores the same ids with it, and adds the result
to the logits. predictions.py turns the probabilities into labels.

The Keras graph in `model/graph.py` defines the model, and the tests compare these steps with it.
A text's scores never depend on the other texts in its batch.
"""
