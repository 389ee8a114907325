"""A class that only old pickles need."""


class Trained:
    """The class that pickles of format 1 name. `store/format1.py` migrates its attributes."""
