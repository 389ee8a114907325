"""Distillation: a large model, the teacher, labels texts for the CNN, its student, to learn from.

The teacher's class probabilities for the unlabelled texts are called pseudo-labels, and the student
takes them as soft targets. `training/preparation.py` calls `Distiller.pseudo_label`, and adds the
result to the training rows. The teacher runs only during training, and is no part of the model.

    distiller     where to start: checks the user's arguments, and makes the pseudo-labels
    kinds         gives each kind of teacher the same `predict_proba`, and has the labellers
    transformer   runs a pretrained model from `loading`, and caches its outputs
    heads         classifies a sentence encoder's vectors, with the methods of `linear`
"""
