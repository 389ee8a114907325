"""After the Dockerfile's step, loading a model of a usual shape compiles nothing."""

import pickle
from dataclasses import replace
from pathlib import Path

import toy

from kimcnn_tf.config import resolve

SCRIPT = """if True:
    import pickle, runpy, sys
    from kimcnn_tf.compiled import _load_or_compile
    from kimcnn_tf.runtime import table
    from kimcnn_tf.runtime.predictor import Predictor

    runpy.run_path(sys.argv[1])
    precompiled = _load_or_compile.cache_info().misses
    table.MAX_LOGIT_NOISE = table.MAX_QUANTIZED_LOGIT_NOISE = 1e9  # random weights are noisy
    table_types = set()
    for table.SMALL_BYTES in 0, 10**9:
        for model in pickle.load(open(sys.argv[2], "rb")):
            table_types.add(Predictor(model).table.products.dtype.name)
    assert table_types == {"float32", "int16", "int8"}
    assert _load_or_compile.cache_info().misses == precompiled
"""


def test_the_default_and_the_small_model_are_covered(tmp_path):
    models = []
    for settings in resolve(), resolve(small=True):
        model = toy.random_model(linear=True, widths=settings.widths, maps=settings.maps)
        model = replace(model, num_spelling_words=len(model.vocabulary))
        models += [replace(model, quantized_format=each) for each in (None, 2, 4)]
    (tmp_path / "models").write_bytes(pickle.dumps(models))
    example = Path(__file__).parents[2] / "examples/precompile.py"
    toy.python("-c", SCRIPT, example, tmp_path / "models")
