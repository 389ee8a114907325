"""TF-IDF with logistic regression, on the splits of `kimcnn reproduce`.

Usage: python benchmarks/baseline.py [FOLDS]
"""

import itertools
import sys

import peers

# isort: split
import numpy as np

from kimcnn_tf.data.catalogue import load_dataset
from kimcnn_tf.experiments.published import SETS
from kimcnn_tf.experiments.tables import FOLDS

folds = int(sys.argv[1]) if sys.argv[1:] else FOLDS
for name in SETS:
    splits = load_dataset(name)
    parts = [splits] if splits.test else itertools.islice(splits.folds(FOLDS, seed=0), folds)
    scores = [peers.tfidf(*peers.decoded(p.train)).score(*peers.decoded(p.test)) for p in parts]
    print(f"{name} {100 * np.mean(scores):.1f}", flush=True)
