import sys

import feedline as fl
from feedline.data import progress


def test_long_work_shows_a_bar_on_a_terminal_and_nowhere_else(capsys, monkeypatch):
    rows = fl.as_dataset({"[b]x\x1b": range(3000)})
    monkeypatch.setattr(progress, "DELAY", 0)
    rows.column("[b]x\x1b")
    assert not capsys.readouterr().err
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    rows.column("[b]x\x1b")
    assert "reading [b]x\\x1b " in capsys.readouterr().err
    monkeypatch.setattr(progress, "DELAY", 60)
    rows.column("[b]x\x1b")
    assert not capsys.readouterr().err
