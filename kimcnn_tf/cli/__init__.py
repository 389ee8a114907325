"""The command line: flags and printing. Commands import TensorFlow only once they need it."""
