"""The SavedModel, and adding a version that holds it."""
