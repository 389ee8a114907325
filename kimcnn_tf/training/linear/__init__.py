"""The bag-of-words branch, whose logits are added to the CNN's.

A maximum keeps one window for each filter, so the CNN cannot add up many weak clues. A linear
model can. Start at `branch.choose_branch`: it fits the three models of `models` apart from the CNN,
weighs them against it, and sums them into one table of word scores.
"""
