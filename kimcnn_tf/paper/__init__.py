"""Reproducing the published tables, with our figures beside theirs.

Start at `results`, which lists the experiments and keeps their figures. `reproduce` runs them, and
`page` shows them.
"""
