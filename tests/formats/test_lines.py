import pytest

import feedline as fl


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
