"""Exporting a model as one ONNX file that takes raw UTF-8, in standard operators only.

- `export` writes the file. Start at its `export_onnx`.
- `tokenizer` turns bytes into word ids.
- `network` turns word ids into probabilities.
- `graph` has the tensors that both are written in, whose operations add nodes to a graph.
"""
