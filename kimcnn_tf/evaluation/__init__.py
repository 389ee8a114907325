"""Finding out how good a model is, on rows that it has not seen.

Start at `pipeline`, which trains a model, takes it through the steps below, and saves it.

    assessment         decides the rows that a new model is scored on
    evaluate           scores one model, beside its teacher and the TF-IDF of `baseline`
    cross_validation   trains and scores a model for each fold
    threshold          chooses the score below which the model abstains
    sanity             recognises a model that learnt nothing
    recording          completes the run's record

`audit` and `tune` serve the commands of those names.
"""
