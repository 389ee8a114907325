"""The HTML report."""

import html.parser

import pytest
import toy
from sklearn.base import clone

pytestmark = pytest.mark.usefixtures("without_saved_model")


def test_the_report_is_self_contained_and_text_stays_text(classifier, tmp_path):
    attack = '<script>alert(1)</script><img src="x">'
    texts, labels = toy.corpus(cues={attack: ["cat"], "{{ 7 * 7 }}": ["sun"]})
    # The same text under both labels makes sure of a mistake, which the report quotes.
    new = [f"{text} today" for text in texts[:20]]
    dev = [f"cat {attack}"] * 2 + new, [attack, "{{ 7 * 7 }}", *labels[:20]]
    clone(classifier).fit(texts, labels, dev).save(tmp_path)
    page = (tmp_path / "reports/1.html").read_text()

    tags, text = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), text.append
    parser.feed(page)
    assert {"svg", "table", "mark"} <= {name for name, _ in tags}
    assert not {"script", "img", "link"} & {name for name, _ in tags}
    assert attack in text and "{{ 7 * 7 }}" in text


@pytest.mark.parametrize(("shift", "verdict"), [(0, "right"), (1, "too high")])
def test_the_report_says_which_way_the_scores_are_off(kimcnn, quick, tmp_path, shift, verdict):
    """A few right answers show nothing, and many wrong ones do."""
    texts, labels = toy.corpus(60, seed=2)
    labels[:15] = labels[shift : 15 + shift]
    test = toy.write_csv(tmp_path / "test.csv", texts, labels)
    kimcnn("train", *quick, "--test", test, "--out", tmp_path / "model")
    assert f"the scores are {verdict}" in (tmp_path / "model/reports/1.html").read_text()
