"""The command line: flags in, printing out.

Each command is a module with `add_flags(parser)` and `run(args)`, and its docstring is its help.
Commands import NumPy and TensorFlow inside `run`, so that `--help` and a mistyped flag are quick.
"""
