"""Exporting a model as one ONNX file that takes raw UTF-8, in standard operators only.

- `export` writes the file. Start at its `export_onnx`.
- `utf8` turns bytes into code points, which the package `export` turns into word ids.
- `network` turns word ids into probabilities.
"""
