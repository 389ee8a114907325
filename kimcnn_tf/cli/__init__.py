"""The command line: flags in, printing out. Start at `main`.

Each command is a module with `add_flags(parser)` and `run(args)`, and its docstring is its help.
Commands import NumPy and TensorFlow inside `run`, so that `--help` and a mistyped flag are quick.

They share `flags`, `output` and `streams`. Those that train read their data through `inputs` and
`default_folder`, and those that use a model open it through `models`.
"""
