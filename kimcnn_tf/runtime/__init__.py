"""Using a model: NumPy and compiled loops, without TensorFlow."""
