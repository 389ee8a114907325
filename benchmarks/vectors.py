"""The time and the memory that reading a file of vectors adds, for MR's words.

Usage: python benchmarks/vectors.py FILE
"""

import sys
import time
import tracemalloc

import peers

from kimcnn_tf.config import resolve
from kimcnn_tf.pretrained.sources import load_vectors
from kimcnn_tf.pretrained.vector_files import VectorRequest

_, _, vocabulary = peers.mr_ids()
settings = resolve()
wanted = VectorRequest(set(vocabulary), settings.reserve_words, settings.dimensions, str.lower)
start = time.perf_counter()
count = len(load_vectors(sys.argv[1], wanted, corpus=None).vectors)
print(f"{count:,} vectors kept in {time.perf_counter() - start:.1f} s")
tracemalloc.start()  # in a second pass, since tracing is slow
load_vectors(sys.argv[1], wanted, corpus=None)
_, peak = tracemalloc.get_traced_memory()
print(f"peak allocation {peak / 1e6:.0f} MB")
