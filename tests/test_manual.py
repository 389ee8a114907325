"""The manual's commands run, and its links lead somewhere."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_walk_through(hub, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/shipping.md").read_text(), re.DOTALL)
    script = 'kimcnn() { "$PYTHON" -m kimcnn_tf "$@"; }\n' + "".join(blocks)
    options = {"env": os.environ | {"PYTHON": sys.executable}, "cwd": tmp_path, "text": True}
    result = subprocess.run(["bash", "-ec", script], capture_output=True, timeout=900, **options)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "saved_models/live/2/saved_model.pb").is_file()
    assert len((tmp_path / "to_label.csv").read_text().splitlines()) == 21
    rows = list(csv.DictReader((tmp_path / "answers.csv").read_text().splitlines()))
    assert sum(row["label"] == row["topic"] for row in rows) > 0.8 * len(rows) > 100


def test_links_lead_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^):]+)\)", p.read_text())]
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
