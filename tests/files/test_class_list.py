import pytest

from kimcnn_tf import KimCNNError
from kimcnn_tf.files.class_list import read_class_names

NAMES = {"lost card": "", "fees, rates": "", "top_up": ""}
DESCRIBED = {"lost card": "Gone, or stolen", "top_up": ""}


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    return read_class_names(tmp_path / name, "utf-8")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "lost card\nfees, rates\ntop_up", NAMES),
        ("a", "\ufeff lost card \r\n\r\nfees, rates\r\ntop_up\r\n\r\n", NAMES),
        ("a.csv", 'Label\nlost card\n"fees, rates"\ntop_up\n', NAMES),
        ("a.txt", "```text\nlost\xa0card\nfees, rates\ntop_up\n```", NAMES),
        ("a.csv", 'category\nlost card\n"fees, rates"\ntop_up\n', NAMES),
        ("a.txt", "# queues\n- lost card\n- fees, rates\n- top_up\n", NAMES),
        ("a.md", "Our queues:\n1. lost card\n2. fees, rates\n3. top_up\n", NAMES),
        ("a.json", '{"lost card": "Gone, or stolen", "top_up": null}', DESCRIBED),
        ("a.json", '["lost card", "fees, rates", "top_up"]', NAMES),
        ("a.txt", "text\ndescription\n", {"text": "", "description": ""}),
        ("a.csv", 'label,description\nlost card,"Gone, or stolen"\ntop_up,\n', DESCRIBED),
        ("a.txt", "label\tdescription\nlost card\tGone, or stolen\ntop_up\n", DESCRIBED),
        ("a.csv", "Ours\n\nDescription;Name\nGone, or stolen;lost card\n;top_up\n", DESCRIBED),
        (
            "a.jsonl",
            '{"label": "lost card", "description": "Gone, or stolen"}\n{"label": "top_up"}',
            DESCRIBED,
        ),
    ],
)
def test_a_list_is_read_as_it_was_meant(tmp_path, name, content, expected):
    assert read(tmp_path, name, content).descriptions == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "description\nCosts\nA lost card", "no names"),
        ("a.txt", "Support\n- fees\n- card", "heading or a comment"),
        ("a.txt", "fees\n" + "x" * 501, "500 characters"),
        ("a.txt", "", "at least 2 classes"),
        ("a.txt", "fees,top_up,card", "each on its own line"),
        ("a.txt", "Fees\ntop_up\nfees", "'Fees' and 'fees'"),
        ("a.txt", "fees\tWhat it costs\ncard\tA lost card", "label and description"),
        ("a.csv", "fees,What it costs\ncard,A lost card", "label and description"),
        ("a.csv", "label,description\nfees,Costs\n,A lost card", "needs a label"),
        ("a.csv", "label,description\nfees, rates,Costs\ncard,Lost\nb,c", "double quotes"),
    ],
)
def test_a_doubtful_list_is_refused(tmp_path, name, content, message):
    with pytest.raises(KimCNNError, match=message):
        read(tmp_path, name, content)


def test_the_teacher_reads_the_name_with_spaces_and_its_description(tmp_path):
    class_names = read(tmp_path, "a.csv", "label,description\ntop_up,\nFees,What it costs")
    assert class_names.phrases(["Fees", "top_up"]) == ["Fees: What it costs", "top up"]
