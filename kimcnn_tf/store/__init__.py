"""A trained model in memory, and the version folders that hold it on disk.

Each save adds a numbered *version folder* to a *base path*, which is the layout that TF Serving
reads: `saved_models/support/1`, `saved_models/support/2`, and so on. docs/format.md describes
the files.

    model.py      `Model`, `Weights` and `Version`, the values that the rest of the package uses
    folder.py     writes a `Version` to a folder, and loads it again
    versions.py   finds the newest version of a base path, and adds the next one atomically
    reports.py    keeps each version's report beside the versions, for its owner alone
    filenames.py  names the files of a version folder
    packing.py    turns `Weights` into named arrays, in float32 or int8
    tensors.py    reads and writes those arrays as safetensors
    checksums.py  detects a file that has changed since it was saved
    format1.py    opens the folders and pickles of the first release
"""
