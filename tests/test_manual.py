"""The manual's commands run, and its links lead somewhere."""

import csv
import json
import re
import shlex
import subprocess
from pathlib import Path

import huggingface_hub.constants
import pandas as pd
import pytest

from kimcnn_tf.data.examples import content_hash
from kimcnn_tf.errors import UnavailableError

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
README = (ROOT / "README.md").read_text()


def code_blocks(markdown, language):
    return re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL)


def test_without_a_network_only_the_demonstration_trains(kimcnn, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    monkeypatch.delenv("KIMCNN_DATA_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))

    for line in "".join(code_blocks(README, "sh")).splitlines():
        command = line.replace("python train.py", "kimcnn train --epochs 1")  # to be quick
        program, *arguments = shlex.split(command, comments=True)
        if "--classes" in arguments:  # it gets as far as the teacher, which must be downloaded
            assert "which teacher suits the texts" in kimcnn(*arguments, status=2).err
        elif program not in ("make", "pip"):  # these install, which takes a package index
            assert program == "kimcnn"
            printed = kimcnn(*arguments)
    assert printed.out.startswith(("positive", "negative"))

    example = "".join(code_blocks(README, "python"))
    with pytest.raises(UnavailableError, match='vectors="corpus"'):
        exec(example, {})

    # The one model was made by the fallbacks, and not from a cache.
    [path] = tmp_path.glob("saved_models/*/1/metadata.json")
    record = json.loads(path.read_text())["record"]
    assert (record["data"]["name"], record["vectors"]["source"]) == ("mr-sample", "corpus")


def test_the_readmes_python_and_its_request(hub, capsys, monkeypatch, tmp_path):
    import tensorflow as tf

    monkeypatch.chdir(tmp_path)
    exec("".join(code_blocks(README, "python")), {})
    assert capsys.readouterr().out.strip() == "['good']"

    [session] = code_blocks(README, "bash")
    folder = re.search(r"MODEL=(\w+)", session)[1]
    request = json.loads(shlex.split(session)[-1])
    served = tf.saved_model.load(f"saved_models/{folder}/1")
    answer = served.signatures["serving_default"](text=tf.constant(request["instances"]))
    assert answer["label"].numpy().tolist() == [b"good"]


def console_commands(markdown):
    """Return each command that follows a `$`. The two sides of `&&` are two commands."""
    session = "".join(code_blocks(markdown, "console"))
    session = session.replace("\\\n", "").replace("&&\n", "\n$ ")
    return re.findall(r"^\$ +(.*)", session, re.MULTILINE)


def read_table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_the_walk_through(hub, kimcnn, monkeypatch, tmp_path):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    for command in console_commands((ROOT / "docs/shipping.md").read_text()):
        if not command.startswith("kimcnn "):
            subprocess.run(["bash", "-ec", command], check=True)
            continue
        # It runs in this process, so that TensorFlow and torch are imported only once.
        arguments, _, destination = command.removeprefix("kimcnn ").partition(" > ")
        printed = kimcnn(*shlex.split(arguments))
        if destination:
            Path(destination).write_text(printed.out)

    # The first model had no label, and the second had those that were filled in, and no others.
    assert json.loads(kimcnn("info", "saved_models/live/1", "--json").out)["scores"] is None
    assert not any(row["label"] for row in read_table("to_label.csv"))
    filled = [
        (row["text"].encode(), row["label"]) for row in read_table("round1.csv") if row["label"]
    ]
    assert len(filled) == 60
    assert json.loads(Path("run.json").read_text())["data"]["sha256"] == content_hash(filled)
    assert content_hash(filled) in kimcnn("info", "saved_models/live/2").out

    examples = read_table("examples/support_messages.csv")
    topics = {row["message"]: row["topic"] for row in examples}
    assert all(topics[text.decode()] == label for text, label in filled)
    answers = read_table("answers.csv")
    num_right = sum(row["predicted_label"] == topics[row["message"]] for row in answers)
    assert num_right > 0.8 * len(answers) > 200


def test_the_guide_to_finding_mistakes(real_data, kimcnn, monkeypatch, tmp_path):
    if not (source := real_data / "typed/issues.csv.gz").exists():
        pytest.skip("needs the GitHub issues")
    monkeypatch.chdir(tmp_path)
    issues = pd.read_csv(source, keep_default_na=False)
    for name, rows in {
        "old": issues[:2000:2],
        "next": issues[2000:2500],
        "latest": issues[2500:],
    }.items():
        rows.to_csv(f"{name}.csv", index=False)
    quick = "--mode rand --maps 8 --widths 1,2 --epochs 2 --learning-rate 0.01".split()
    for command in console_commands((ROOT / "docs/mistakes.md").read_text()):
        _, *arguments = shlex.split(command)
        printed = kimcnn(*arguments, *quick * (arguments[0] in ("train", "audit")))
        if arguments[0] == "suggest":  # the reader fills in the labels
            sheet = pd.read_csv("to_label.csv")
            labels = dict(zip(issues.title, issues.label, strict=True))
            sheet.assign(label=sheet.title.map(labels)).to_csv("to_label.csv", index=False)
    assert "Passed" in printed.out
    assert (
        len(pd.read_csv("audited.csv")) == 1000
        and "facebook/react" in Path("next.html").read_text()
    )
    rows = json.loads(kimcnn("info", "saved_models/candidate", "--json").out)["data"]["rows"]
    assert sum(rows.values()) > 1190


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
            # As on GitHub, a title's anchor leaves out its punctuation.
            words = [re.sub(r"[^\w -]", "", title.lower()) for title in titles]
            assert anchor in [title.replace(" ", "-") for title in words], (page.name, link)
