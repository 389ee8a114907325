"""Load labelled texts, and divide them into training, dev and test rows.

Every source ends as `examples.Examples`, the texts with their labels:

    files/      reads the user's own files
    arrays      checks the lists, arrays and pandas objects that a Python program passes
    catalogue   loads a data set by name, with `builders` for those of Kim (2014)

`splits` holds out dev and test rows, `copies` says which texts count as one, and `labels` turns
labels into class ids.
"""
