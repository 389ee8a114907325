"""What a trained model can tell you: predictions, metrics, explanations and the report."""
