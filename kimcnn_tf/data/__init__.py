"""Load labelled texts, and divide them into training, dev and test rows.

Start at `examples.Examples`, the texts with their labels. Every source ends as that:

    files/      reads the user's own files
    arrays      checks the lists, arrays and pandas objects that a Python program passes
    catalogue   loads a data set by name, with `builders` for those of Kim (2014)

`splits` holds out dev and test rows, and `copies` says which texts count as one. `labels` turns
labels into class ids, `label_map` renames them, and `class_names` holds a user's list of classes.
"""
