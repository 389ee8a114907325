"""The export command."""

import json
import shutil


def json_lines(printed):
    return [json.loads(line) for line in printed.out.splitlines()]


def metadata(version):
    return json.loads((version / "metadata.json").read_text())


def test_export_adds_a_quantized_version(kimcnn, saved, data, tmp_path):
    shutil.copytree(saved, tmp_path / "1")
    kimcnn("export", tmp_path, "--quantize")
    assert metadata(tmp_path / "2")["quantized"]
    assert json_lines(kimcnn("evaluate", tmp_path, "--data", data, "--json"))[0]["accuracy"] == 1


def test_an_onnx_file_is_replaced_only_when_asked(kimcnn, saved, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("someone's work")
    assert "--overwrite" in kimcnn("export", saved, "--onnx", path, status=2).err
    assert path.read_text() == "someone's work"
    kimcnn("export", saved, "--onnx", path, "--overwrite")
    assert path.stat().st_size > 1000
