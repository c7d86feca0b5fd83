import io
import sys
from types import SimpleNamespace

import pytest

import feedline as fl
from feedline.lm import Causal, show
from tests.lm.tokenizing import encode, tokenizer


def row(own, prompt, answer=""):
    ids, asked = encode(own, prompt + answer), len(encode(own, prompt))
    return {"input_ids": ids, "labels": [-100] * asked + ids[asked:]}


@pytest.mark.parametrize("pieces", [False, True])
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_a_packed_batch(pieces, output, capsys):
    own = tokenizer(pieces=pieces)
    rows = [row(own, "Où\n?", " the end</s>"), row(own, "x", "y")]
    packed = fl.as_dataset(rows).pack(["input_ids", "labels"], 32, split=False)
    show(*fl.DataLoader(packed, 1, batch_fn=Causal(), output=output), own)
    first, second = (len(each["input_ids"]) for each in rows)
    assert capsys.readouterr().out.splitlines() == [
        f"row 0, document 0: {first} tokens, 6 labelled",
        "  Où\\n",
        "  ?⟦ the end</s>⟧",
        f"row 0, document 1: {second} tokens, 1 labelled",
        "  x⟦y⟧",
        f"row 0, padding: {32 - first - second} tokens",
    ]


def test_rows_in_any_form_print_alike(capsys):
    own = tokenizer()
    rows = [row(own, "a", "b"), row(own, "cd", "e")]
    for given in rows, fl.as_dataset(rows), next(iter(fl.DataLoader(rows, 2))):
        show(given, own)
        assert capsys.readouterr().out.splitlines()[1::2] == ["  a⟦b⟧", "  cd⟦e⟧"]
    show(fl.Stream.from_generator(lambda seed: iter(rows)).repeat(), own)
    assert capsys.readouterr().out.splitlines()[-3::2] == [
        "row 15, document 0: 3 tokens, 1 labelled",
        "There are more. To see those, give a list of them.",
    ]
    with pytest.raises(TypeError, match="input_ids"):
        show([1, 2], own)


def test_the_text_stays_text(capsys):
    own = tokenizer()
    show(row(own, "\x1b[31m\r\u202e[bold]⟦:smile:⟧\nrow 1"), own)
    assert capsys.readouterr().out.splitlines()[1:] == [
        "  \\x1b[31m\\r\\u202e[bold]\\u27e6:smile:\\u27e7\\n",
        "  row 1",
    ]


def test_html_stays_text_in_a_notebook(monkeypatch):
    shown = []
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=shown.append))
    show(row(tokenizer(), "<script>", "<b>"), tokenizer())
    html = shown[0]._repr_mimebundle_([], [])["text/html"]
    assert "&lt;script&gt;" in html
    assert "⟦&lt;b&gt;⟧" in html


def test_a_stream_that_has_no_unicode(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    show(row(tokenizer(), "é東", "a"), tokenizer())
    assert sys.stdout.buffer.getvalue().decode("cp1252").splitlines()[1] == "  é\\u6771[[a]]"


def test_a_loader_shows_its_first_batch_and_does_not_move(capsys):
    own = tokenizer()
    loader = fl.DataLoader([row(own, "q", str(number)) for number in range(40)], 2, shuffle=True, batch_fn=Causal())
    show(loader, own)
    shown = capsys.readouterr().out
    show(next(iter(loader)), own)
    assert (capsys.readouterr().out, loader.epoch) == (shown, 0)
