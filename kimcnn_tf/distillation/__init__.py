"""Distillation: a large model, the teacher, labels texts for the CNN, its student, to learn from.

The teacher's class probabilities for the unlabelled texts are called pseudo-labels, and the student
takes them as soft targets. They enter training in two steps: `training/train.py` calls
`Distiller.pseudo_label`, and `training/encoding.py` appends those texts and their soft targets to
the training rows. The teacher runs only during training, and is no part of the saved model.

    distiller     where to start: checks the user's arguments, and makes the pseudo-labels
    backlog       samples the unlabelled texts, however many there are
    teachers      gives each kind of teacher the same `predict_proba`
    transformer   runs a pretrained model, and keeps its outputs in `cache`
    head          classifies a sentence encoder's vectors, with `linear` and `spreading`
    prototypes    classifies them from the names of the classes, with few labels or none
"""
