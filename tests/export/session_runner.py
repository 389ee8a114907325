"""Run a SavedModel in a session of whichever TensorFlow is installed.

The arguments and the output are those of server_loader.py.
"""

import json
import sys
from pathlib import Path

import tensorflow as tf


def run(session, request):
    """Run one request, and return its outputs by key, as flat lists."""
    values = [bytes.fromhex(value) for value in request["values"]]
    outputs = session.run(request["outputs"], {request["input"]: values})
    return {key: array.ravel().tolist() for key, array in outputs.items()}


folder = sys.argv[1]
requests = json.loads(Path(sys.argv[2]).read_bytes())
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.compat.v1.saved_model.load(session, ["serve"], folder)
    responses = [run(session, request) for request in requests]
print(json.dumps(responses, default=bytes.decode))
