"""The Keras graph, its fast evaluation and its optimizers."""

# First, so that the package's import hook finds no module of this folder half imported.
import keras  # noqa: F401
