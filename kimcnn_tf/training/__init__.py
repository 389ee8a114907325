"""From labelled texts to a trained model."""
