"""The manual's commands run, and its links lead somewhere."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def code_blocks(markdown, language):
    return re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL)


def test_the_first_screen_works_without_a_network(kimcnn, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KIMCNN_DATA_DIR", raising=False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    first_screen = (ROOT / "README.md").read_text().partition("\n## ")[0]

    for line in "".join(code_blocks(first_screen, "sh")).splitlines():
        command = line.replace("python train.py", "kimcnn train --epochs 1")  # to be quick
        program, *arguments = shlex.split(command, comments=True)
        if program not in ("make", "pip"):  # these install, which takes a package index
            assert program == "kimcnn"
            printed = kimcnn(*arguments)
    assert printed.out.startswith(("positive", "negative"))

    [example] = code_blocks(first_screen, "python")
    exec(example, {})
    assert capsys.readouterr().out.strip() in ("['good']", "['bad']")

    # Both models were made by the fallbacks, and not from a cache.
    records = {
        path.parent.parent.name: json.loads(path.read_text())["record"]
        for path in tmp_path.glob("saved_models/*/1/metadata.json")
    }
    assert records["mr"]["data"]["name"] == "mr-sample"
    assert [record["vectors"]["source"] for record in records.values()] == ["corpus", "corpus"]


def test_the_walk_through(hub, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = code_blocks((ROOT / "docs/shipping.md").read_text(), "sh")
    script = 'kimcnn() { "$PYTHON" -m kimcnn_tf "$@"; }\n' + "".join(blocks)
    options = {"env": os.environ | {"PYTHON": sys.executable}, "cwd": tmp_path, "text": True}
    result = subprocess.run(["bash", "-ec", script], capture_output=True, timeout=900, **options)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "saved_models/live/2/saved_model.pb").is_file()
    assert len((tmp_path / "to_label.csv").read_text().splitlines()) == 21
    rows = list(csv.DictReader((tmp_path / "answers.csv").read_text().splitlines()))
    assert sum(row["label"] == row["topic"] for row in rows) > 0.8 * len(rows) > 100


def test_links_lead_somewhere():
    links = []
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        links += [(page, link) for link in re.findall(r"\]\(([^):]+)\)", prose)]
    assert len(links) > 30
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page.name, link)
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-") for title in titles], (
                page.name,
                link,
            )
