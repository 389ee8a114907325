"""A trained model in memory, and the version folders that hold it on disk.

Each save adds a numbered *version folder* to a *base path*, which is the layout that TF Serving
reads: `saved_models/support/1`, `saved_models/support/2`, and so on. docs/format.md describes
the files.

    model        where to start: `Model`, `Weights` and `Version`, which the whole package uses
    folder       writes a `Version` to a folder, and loads and checks it again
    versions     finds the newest version of a base path, adds the next one, and keeps the reports
    tensors      turns `Weights` into named arrays, and reads and writes those as safetensors
    digests      detects a file that has changed, and keeps the fingerprints of the training texts
    format1      opens the folders and pickles of the first release
"""
