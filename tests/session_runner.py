"""Runs every signature in a session of whichever TensorFlow is installed.

It takes and prints what server_loader.py does.
"""

import json
import sys
from pathlib import Path

import tensorflow as tf

with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1])
    answers = [
        session.run(each["outputs"], {each["input"]: list(map(bytes.fromhex, each["values"]))})
        for each in json.loads(Path(sys.argv[2]).read_bytes())
    ]
flat = [{key: value.ravel().tolist() for key, value in each.items()} for each in answers]
print(json.dumps(flat, default=bytes.decode))
