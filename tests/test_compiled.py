"""The cache of machine code, and what is compiled when a model loads."""

import ast
import pickle
import runpy
from dataclasses import replace

import numba
import numpy as np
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
        with numba.core.event.install_recorder("numba:compile") as compilations:
            return namespace["answer"](), not compilations.buffer

    return run


def test_a_constant_from_another_file_renews_the_code(run):
    assert [run(1), run(1), run(2), run(2)] == [(1, False), (1, True), (2, False), (2, True)]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "*.checksum"])
@pytest.mark.parametrize("share_kept", [0, 0.5])
def test_a_damaged_file_is_replaced(run, tmp_path, pattern, share_kept):
    run(1)
    (path,) = tmp_path.rglob(pattern)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * share_kept)])
    assert [run(1), run(1)] == [(1, False), (1, True)]


def test_a_changed_byte_of_machine_code_is_never_run(run, tmp_path):
    answer = 0x1234_5678
    run(answer)
    (path,) = tmp_path.rglob("*.nbc")
    content = path.read_bytes()
    assert answer.to_bytes(4, "little") in content
    path.write_bytes(content.replace(answer.to_bytes(4, "little"), bytes(4)))
    assert run(answer) == (answer, False)


def test_the_code_of_older_sources_is_removed(run, tmp_path):
    run(1)
    run(2)
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_it_runs_where_no_cache_can_be_written(run, monkeypatch):
    def refuse(**_):
        raise PermissionError("Read-only file system")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)  # Numba tries each folder with this
    assert [run(1), run(1)] == [(1, False), (1, False)]


def test_each_type_of_arguments_gets_its_own_code():
    @compiled.compiled
    def last(values):
        return values[-1]

    numbers = np.arange(5)
    arrays = [numbers, numbers[::2], numbers.astype(np.float64), numbers.astype(np.int8)]
    assert [last(array) for array in arrays] == [4] * len(arrays)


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


def test_loading_compiles_all_that_predicts_and_nothing_that_explains(tmp_path):
    model = toy.random_model(linear=True)
    model = replace(model, num_spelling_words=len(model.vocabulary))
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    script = """if True:
        import pickle, sys
        import numpy as np
        from kimcnn_tf.insight.explain import explain
        from kimcnn_tf.compiled import _load_or_compile
        from kimcnn_tf.runtime import table
        from kimcnn_tf.runtime.predictor import Predictor

        table.SMALL_BYTES = 0
        predictor = Predictor(pickle.load(open(sys.argv[1], "rb")))
        at_load = _load_or_compile.cache_info().misses
        for texts in [], [""], ["a cat", "the mooon"], ["İyi 猫 😀", b"\\xff"], ["cat"] * 600:
            predictor.probabilities(texts)
        for buffer in b"a cat", bytearray(b"a cat"):
            for dtype in np.int32, np.int64:
                offsets = np.array([0, 5], dtype)
                predictor.probabilities_utf8(np.frombuffer(buffer, np.uint8), offsets)
        assert _load_or_compile.cache_info().misses == at_load > 0
        list(explain(predictor, ["a cat"]))
        assert _load_or_compile.cache_info().misses > at_load
    """
    toy.python("-c", script, tmp_path / "model")
