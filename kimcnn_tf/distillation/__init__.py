"""A larger model that labels texts for the CNN to learn from. It runs only during training."""
