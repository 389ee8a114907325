"""The time and the memory that reading a file of vectors adds, for MR's words.

Usage: python benchmarks/vectors.py FILE
"""

import sys
import time
import tracemalloc

import peers

from kimcnn_tf.config import resolve
from kimcnn_tf.vectors.sources import load_vectors

words = set(peers.mr_ids()[2])
start = time.perf_counter()
count = len(load_vectors(sys.argv[1], words, resolve(), list).vectors)
print(f"{count:,} vectors kept in {time.perf_counter() - start:.1f} s")
tracemalloc.start()  # in a second pass, since tracing is slow
load_vectors(sys.argv[1], words, resolve(), list)
print(f"peak allocation {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
