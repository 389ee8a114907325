"""Scoring whole tables, one Arrow batch at a time. The modules of this package need pyarrow."""
