"""Reproducing the published tables, with our figures beside theirs."""
