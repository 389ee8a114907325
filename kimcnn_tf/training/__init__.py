"""From labelled texts to a trained, calibrated model.

Start at `run`, which tells a run from top to bottom. It is three values:

    task       `Task`: all that a model is trained from. `warm_start` adds a model to continue.
    train      `TrainedModel`: `train` makes one from a task, for the run, a fold or a trial.
    held_out   `HeldOut`: the predictions of rows that their model has not seen. The scores,
               `threshold`, the audit and `tune` read them, and `recording` sums them up.

`train` has three steps:

    prepare    `preparation` holds out the dev rows, asks the teacher, and makes the `rows` of ids.
               `embeddings` gives the vocabulary. `rehearsal` adds a parent's classes.
    fit        `fitting` calls Keras's `fit`, with callbacks from `validation` and `checkpoint`.
               `devices` spreads it over several devices or machines.
    finish     `branch` adds the best of the `linear_models`, and the sum is calibrated.
"""
