"""`python train.py ARGS` is `kimcnn train ARGS`."""

import sys

from kimcnn_tf.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
