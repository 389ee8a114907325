"""What every command shares: quick help, and one message for a mistake."""

from pathlib import Path

import pytest
import toy

ROOT = Path(__file__).parents[2]


def test_help_imports_nothing_heavy():
    result = toy.python("-X", "importtime", ROOT / "train.py", "--help")
    assert "--mode" in result.stdout
    assert not {"numpy", "tensorflow", "keras"} & set(result.stderr.split())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --mode both", "invalid choice: 'both'"),
        ("train --epochs 0", "epochs must be a whole number of 1 or more, or 'auto'; got 0"),
        ("train --max-tokens 100001", "from 1 to 100,000"),
        ("train --data nowhere.csv", "Cannot read nowhere.csv"),
        ("train --dev DATA", "--dev goes with --data"),
        ("train --unlabelled nowhere.txt", "--unlabelled needs data"),
        ("train --teacher hf:some/model", "--teacher needs data"),
        ("train --init-from MODEL", "--init-from needs data"),
        ("train --out-of-scope nowhere.txt --precision 0.9", "--out-of-scope needs data"),
        ("train --data DATA --vectors nowhere.bin", "no file 'nowhere.bin'"),
        ("train --data DATA --out DATA", "Cannot write in"),
        ("train --data DATA --out MODEL", "is a version"),
        ("train --data DATA --test NEW --folds 2", "has one"),
        ("train --data DATA --test DATA", "Test rows must be new"),
        ("train --data DATA --distribute multi-worker", "TF_CONFIG"),
        ("train --data DATA --init-from MODEL --maps 3", "keeps its maps"),
        ("predict nowhere text", "holds no model"),
        ("predict MODEL", "either texts or --input"),
        ("predict MODEL text --top-k 0", "--top-k must be"),
        ("reproduce everything", "PART must be one of"),
    ],
)
def test_a_mistake_gets_one_message(kimcnn, saved, data, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    new = toy.write_csv(tmp_path / "new.csv", ["my own cat"], ["pets"])
    words = [{"MODEL": saved, "DATA": data, "NEW": new}.get(word, word) for word in command.split()]
    printed = kimcnn(*words, status=2)
    assert message in printed.err.splitlines()[-1]
    assert printed.err.count("error:") == 1 and not printed.out


def test_trains_help_fits_a_screen_and_help_all_has_the_rest(kimcnn, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short, whole = (kimcnn("train", flag).out for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) <= 80
    assert "--positive" in short and "--mode" in short
    for flag in "--quoting", "--max-words":
        assert flag not in short and whole.count(f"  {flag} ") == 1
