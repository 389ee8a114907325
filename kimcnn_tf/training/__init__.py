"""From labelled texts to a trained, calibrated model.

Start at `train.train`, which calls the other modules in order: `vocabulary` chooses the words,
`encoding` turns the rows into ids, `loop` fits the network until `early_stopping` ends it, and
`validation` scores and calibrates it on the dev rows.
"""
