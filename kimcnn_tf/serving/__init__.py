"""Saving a model as a version that TF Serving can load, with raw texts as its input.

- `save` adds a version folder to a base path. It is the entry point.
- `export` writes that folder's SavedModel: its signatures and its warm-up requests.
- `graph` computes probabilities from texts in stock TensorFlow operations.
- `windows` is that graph's convolution, as look-ups in a precomputed table.
- `loading` reads the weights and precomputes the table when a server loads the model.
"""
