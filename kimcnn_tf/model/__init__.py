"""The Keras model: its definition, a faster way to compute it, and its optimizers.

Read the modules in this order:

- `graph` defines the network in stock Keras layers.
- `network` wraps that graph in `KimCNN`, and has the public `build_model`.
- `fast` computes the convolution and the pooling with less work. It takes its matrix product from
  `products` and its gradients from `sparse`.
- `linear` computes the bag-of-words branch as a sparse product.
- `optimizers` update only the embedding rows that a batch used.
- `weights` converts between a Keras model and the NumPy arrays that are saved.
- `adoption` checks and takes over a Keras model that a script has trained.
"""

# Importing Keras runs the hook in `kimcnn_tf/__init__.py`, which imports `network`. That must
# happen here, before any module of this package is half imported.
import keras  # noqa: F401
