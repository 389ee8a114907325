"""Finding out how good a model is, on rows that it has not seen.

Start at `assessment`, which decides the rows that a new model is scored on. `evaluate` scores one
model, and `cross_validation` trains and scores one for each fold. The abstention threshold, the
label audit and tuning are built on those two.
"""
