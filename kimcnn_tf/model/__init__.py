"""The Keras model: its definition, a faster way to compute it, and its optimizers.

Start at `graph`, and read the modules in this order:

- `graph` defines the network in stock Keras layers.
- `backbone` and `network` wrap it as the models `KimEncoder` and `KimCNN`, which `build` makes.
- `fast` computes the convolution, the pooling and their gradients with less work.
- `optimizers` update only the embedding rows that need it.
- `callbacks` has those that `fit` adds, such as the moving average of the weights.
- `text_layer` turns strings into ids.
- `weights` converts between a Keras model, also a script's own, and the arrays that are saved.
- `low_rank` makes a trained model small.

Saved files name `network`, `backbone`, `build`, `optimizers` and `text_layer`, so those stay.
"""

# Importing Keras runs the hook in `kimcnn_tf/__init__.py`, which imports the models. That must
# happen here, before any module of this package is half imported.
import keras  # noqa: F401
