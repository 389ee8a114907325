"""Distillation: a large model, the teacher, labels texts for the CNN, its student, to learn from.

The teacher's class probabilities for the unlabelled texts are called pseudo-labels, and the student
takes them as soft targets. `training/preparation.py` calls `Distiller.pseudo_label`, and adds the
result to the training rows. The teacher runs only during training, and is no part of the model.

    distiller     where to start: checks the user's arguments, and makes the pseudo-labels
    backlog       samples the unlabelled texts, however many there are
    teachers      gives each kind of teacher the same `predict_proba`
    labellers     has a costly model label a few texts for the teacher
    transformer   runs a pretrained model from `loading`, and keeps its outputs in `cache`
    heads         classifies a sentence encoder's vectors, with `linear` and `spreading`
    prototypes    classifies them from the names of the classes, with few labels or none
"""
