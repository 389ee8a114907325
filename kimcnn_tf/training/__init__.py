"""From labelled texts to a trained, calibrated model.

Start at `train.train`, which calls the other modules in order: `word_selection` picks the words,
`encoding` turns the rows into ids, `loop` fits the network until `early_stopping` ends it,
`linear_branch` adds a linear model to it, and `validation` calibrates the sum on the dev rows.
"""
