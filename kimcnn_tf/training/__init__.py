"""From labelled texts to a trained, calibrated model.

Start at `train.train`, which takes a `run.Run` through three stages:

    preparation   holds out the dev rows, asks the teacher, picks the words and encodes the rows
    loop          fits the network, until `early_stopping` ends it
    finishing     adds the branch of `linear/`, and calibrates the sum on the dev rows
"""
