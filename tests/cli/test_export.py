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
