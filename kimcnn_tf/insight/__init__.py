"""What a model can tell you without labels. None of it needs TensorFlow or scikit-learn."""
