"""How good a model is, given labelled texts. None of it needs TensorFlow or scikit-learn.

Start at `metrics`: its `decide` predicts labelled texts, and the other modules read the result.

    scores             the scores that a run and `evaluate` show
    evaluation         scores a saved model
    diagnosis          its scores by a column's values, and the phrases behind its confusions
    calibration        fits a temperature, class offsets and thresholds
    operating_points   what a threshold gives, and which one the rows support
    compare            an old model against a new one, by the rules and the tests of `gate`
    record             what a run records, which `report` shows as a page
"""
