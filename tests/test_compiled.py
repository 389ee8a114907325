"""The cache of machine code, and what is compiled when a model loads."""

import ast
import pickle
import runpy
from dataclasses import replace

import pytest
import toy
from numba.core.caching import IndexDataCacheFile

from kimcnn_tf import compiled


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Return a function that runs a compiled function afresh, as a new process would.

    The compiled function returns a constant from another file. `run` returns that, and whether
    the code came from the cache.
    """
    (tmp_path / "loop.py").write_text(
        "from kimcnn_tf.compiled import compiled\n@compiled\ndef answer():\n    return ANSWER\n"
    )
    monkeypatch.setattr(compiled, "PACKAGE", tmp_path)
    monkeypatch.setattr(compiled, "_sources_digest", compiled._sources_digest.__wrapped__)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")

    def run(constant):
        (tmp_path / "config.py").write_text(f"ANSWER = {constant}\n")
        namespace = runpy.run_path(tmp_path / "config.py")
        namespace["__name__"] = __name__
        exec(compile((tmp_path / "loop.py").read_text(), tmp_path / "loop.py", "exec"), namespace)
        answer = namespace["answer"]
        return answer(), bool(answer.stats.cache_hits)

    return run


def test_a_constant_from_another_file_renews_the_code(run):
    assert [run(1), run(1), run(2), run(2)] == [(1, False), (1, True), (2, False), (2, True)]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("share_kept", [0, 0.5])
def test_a_damaged_file_is_replaced(run, tmp_path, pattern, share_kept):
    run(1)
    (path,) = tmp_path.rglob(pattern)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share_kept)])
    assert [run(1), run(1)] == [(1, False), (1, True)]


def test_a_failed_write_neither_stops_the_run_nor_revives_old_code(run, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    run(1)
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", fail)
    assert [run(2), run(2)] == [(2, False), (2, False)]


def test_compiled_code_imports_only_from_the_files_that_key_the_cache():
    package = compiled.PACKAGE
    sources = {path for pattern in compiled.COMPILED_SOURCES for path in package.glob(pattern)}
    used_files = set()
    for path in package.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        names = {
            name.id
            for node in nodes
            if "compiled" in map(ast.unparse, getattr(node, "decorator_list", []))
            for statement in node.body
            for name in ast.walk(statement)
            if isinstance(name, ast.Name)
        }
        used_files |= {
            package.parent / f"{node.module.replace('.', '/')}.py"
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("kimcnn_tf")
            if names & {alias.asname or alias.name for alias in node.names}
        }
    assert package / "config.py" in used_files
    assert used_files <= sources


def test_no_request_waits_for_the_compiler(tmp_path):
    model = toy.random_model(linear=True)
    model = replace(model, num_spelling_words=len(model.vocabulary))
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    script = """if True:
        import gc, pickle, sys
        import numba, numpy as np
        from kimcnn_tf.analysis.explain import explain
        from kimcnn_tf.runtime import table
        from kimcnn_tf.runtime.predictor import Predictor

        def signatures():
            kind = numba.core.registry.CPUDispatcher
            return sum(len(it.signatures) for it in gc.get_objects() if type(it) is kind)

        table.SMALL_BYTES = 0
        predictor = Predictor(pickle.load(open(sys.argv[1], "rb")))
        before = signatures()
        for texts in [], [""], ["a cat", "the mooon"], ["İyi 猫 😀", b"\\xff"], ["cat"] * 600:
            predictor.probabilities(texts)
            list(explain(predictor, texts))
        for buffer in b"a cat", bytearray(b"a cat"):
            for dtype in np.int32, np.int64:
                offsets = np.array([0, 5], dtype)
                predictor.probabilities_utf8(np.frombuffer(buffer, np.uint8), offsets)
        assert signatures() == before > 0
    """
    toy.python("-c", script, tmp_path / "model")
