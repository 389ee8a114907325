"""Pickles of format 1 name this class. `store/format1.py` migrates its attributes."""


class Trained:
    pass
