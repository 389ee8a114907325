"""A trained model as a value, and the version folders that hold it."""
