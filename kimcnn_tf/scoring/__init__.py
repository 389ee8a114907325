"""What a trained model can tell you. None of it needs TensorFlow or scikit-learn.

Start at `metrics`: its `decide` predicts labelled texts, and most other modules read the result.

    predictions   a label and a score for each text
    abstention    precision and coverage under a threshold; `precision_bound` says which one holds
    calibration   fits a temperature, class offsets and thresholds
    compare       an old model against a new one, by the tests of `changes` and the rules of `gate`
    explain       the phrases behind a prediction
    suggest       the texts that are most worth labelling
    drift, neighbors, overview   look at new texts, at words, and at a backlog's classes
    record        what a run records, which `report` shows with `charts`
"""
