"""Reproducing the published tables, with our figures beside theirs.

Start at `definitions`, which lists the experiments. `reproduce` runs them, `results` keeps their
figures, and `markdown` and `page` show those.
"""
