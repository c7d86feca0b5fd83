import json
import random
import re

import pytest

import feedline as fl
from feedline.formats.records import survey


@pytest.mark.parametrize("text", ['é,"a\n\n b \n', '\ufeffé,"a\r\n\r\n b \r\n', 'é,"a\r\r b '])
def test_every_line_is_a_row_as_it_was_typed(text, write, rows):
    assert rows(write("a.txt", text)) == [{"text": 'é,"a'}, {"text": ""}, {"text": " b "}]


def test_other_encodings_are_named_and_never_guessed(write, rows):
    path = write("a.txt", b"tea\ncaf\xe9\n\x81\n")
    with pytest.raises(fl.DataError, match=r"a.txt, line 2: .*encoding="):
        rows(path)
    with pytest.raises(fl.DataError, match=r"a.txt, line 3: .*encoding="):
        rows(path, fl.Lines(encoding="cp1252"))
    assert rows(path, fl.Lines(encoding="latin-1"))[1] == {"text": "café"}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("newline", ["", "\n", "\r", "\r\n"])
def test_newline_is_as_in_open(newline, write, rows):
    rng = random.Random(newline)
    for case in range(40):
        path = write(
            f"{case}.txt", "a" + "".join(rng.choices(["b" * 70, "é", "\n", "\r", "\r\n"], k=rng.randrange(20)))
        )
        with path.open(encoding="utf-8", newline=newline) as file:
            expected = [line.removesuffix(newline) if newline else line.rstrip("\r\n") for line in file]
        assert [row["text"] for row in rows(path, fl.Lines(newline=newline))] == expected


@pytest.mark.parametrize(("usual", "stray"), [("\n", "\r"), ("\r\n", "\r"), ("\r", "\n")])
def test_a_stray_line_end_is_said_aloud(usual, stray, write, rows, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 2)
    lines = ["a"] * 40 + [f"b{stray}c"] + ["d"] * 40
    path = write("a.txt", usual.join(lines) + usual)
    with pytest.warns(UserWarning, match=f"line 41: .*newline={re.escape(json.dumps(usual))}") as caught:
        assert len(rows(path)) == 82
    assert len(caught) == 1
    assert [row["text"] for row in rows(path, fl.Lines(newline=usual))] == lines


def test_a_wrong_newline_is_named():
    with pytest.raises(ValueError, match="newline"):
        fl.Lines(newline=";")
