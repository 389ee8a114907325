"""From labelled texts to a trained, calibrated model.

`run.prepare_run` turns what the user asked for into a `Run`. Start at `train.train`, which takes
that through three stages:

    prepare   `preparation` holds out the dev rows and asks the teacher. `vocabulary` picks the
              words, `encoding` makes the ids, and `summary` describes the result.
    fit       `loop` feeds the network from `batches` on `devices`, until `early_stopping` ends it.
              `validation` scores each epoch, and `checkpoint` lets a run resume.
    finish    `train.finish` adds the branch of `linear/`, and calibrates the sum on the dev rows.

A continued model takes its parent's weights from `transfer`, and keeps its classes by `rehearsal`.
"""
