"""The command line: flags in, printing out. Start at `main`.

Each command is a module with `add_flags(parser)` and `run(args)`, and its docstring is its help.
Commands import NumPy and TensorFlow inside `run`, so that `--help` and a mistyped flag are quick.

They share `flags` and `output`, and get their data and their model through `inputs`. Those that
train choose where to save with `default_folder`.
"""
