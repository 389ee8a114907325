"""The Keras model: its definition, a faster way to compute it, and its optimizers.

Start at `graph`, and read the modules in this order:

- `graph` defines the network in stock Keras layers.
- `backbone` and `network` wrap it as the models `KimEncoder` and `KimCNN`, which `build` makes.
- `fast` computes the convolution and the pooling with less work, and `sparse` their gradients.
- `ops` has the operations that the fast path shares with the SavedModel.
- `optimizers` update only the embedding rows that need it, and `averaging` keeps a
  moving average of the weights.
- `text_layer` turns strings into ids.
- `weights` converts between a Keras model and the NumPy arrays that are saved.
- `low_rank` makes a trained model small.
- `adoption` checks and takes over a Keras model that a script has trained.

Saved files name `network`, `backbone`, `optimizers`, `text_layer` and `trained`, so those stay.
"""

# Importing Keras runs the hook in `kimcnn_tf/__init__.py`, which imports the models. That must
# happen here, before any module of this package is half imported.
import keras  # noqa: F401
