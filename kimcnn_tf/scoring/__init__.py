"""How good a model is, given labelled texts. None of it needs TensorFlow or scikit-learn.

metrics       where to start: a model's `Decisions`, and the counts that every score comes from
scores        the scores that a run and `evaluate` show
evaluation    scores a saved model
calibration   fits a temperature, class offsets and thresholds
abstention    precision and coverage under a threshold, and which precision the rows support
compare       an old model against a new one, by the rules and the tests of `gate`
record        what a run records, which `report` shows as a page
"""
