"""Labelled texts, and their division into training, dev and test rows.

    examples    where to start: texts with their labels, and which texts are copies of each other
    arrays      checks the lists, arrays and pandas objects that a Python program passes
    catalogue   loads a data set by name
    labels      finds the classes, and turns labels into class ids
    classes     holds what a user says about the classes: a list of them, or a map that renames them
    splits      holds out dev and test rows

The user's own files are read by the package `files`.
"""
