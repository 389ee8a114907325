"""The serving graph and the version folders that hold it."""
