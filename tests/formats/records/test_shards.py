"""Text formats in many files: empty ones, columns that begin empty, and every option on ranks and when resumed."""

import gzip
import json
import warnings
from itertools import islice

import pytest

import feedline as fl
from feedline.formats.records import survey

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("suffix", "full", "empty"),
    [
        *((".csv", "text\n%s\n", empty) for empty in (b"", b"\r\n", b"\xef\xbb\xbf", b"text\n", gzip.compress(b""))),
        *((".json", '{"text": "%s"}', empty) for empty in (b"", b"\n", b"[]", gzip.compress(b""))),
        ("", '{"text": "%s"}', gzip.compress(b"") * 3),
        (".txt", "%s", b""),
    ],
    ids=range(11),
)
def test_an_empty_shard_has_no_rows(suffix, full, empty, write, rows):
    paths = [write(f"{n}{suffix}", part) for n, part in enumerate([empty, full % "a", empty, full % "b", empty])]
    assert rows(paths) == [{"text": "a"}, {"text": "b"}]
    with pytest.raises(fl.DataError, match=r"no rows|empty"):
        rows(paths[::2])


@pytest.mark.parametrize("late", [["a"], [0.5], [1], [{"k": 1}], [[1]]], ids=str)
def test_a_stream_types_lists_by_their_first_values(late, write):
    path = write("a.jsonl", '{"v": []}\n' * 25_000 + json.dumps({"v": late}))
    streamed, whole = list(fl.stream(path)), fl.read(path)
    assert repr([streamed[0], streamed[-1]]) == repr([whole[0], whole[-1]])


@pytest.mark.parametrize(("cell", "value"), [("2.5", 2.5), ("7", 7), ("word", "word")])
def test_a_stream_types_a_column_of_blanks_by_its_later_values(cell, value, write):
    paths = [write("a.csv", "n,v\n" + "1,\n" * 25_000), write("b.csv", f"n,v\n2,{cell}\n")]
    assert repr(list(fl.stream(paths))[-1]) == repr({"n": 2, "v": value})


def test_a_stream_too_long_to_look_through_keeps_text_and_says_so(write, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 2)
    monkeypatch.setattr(survey, "SAMPLE_BYTES", 10)
    path = write("a.csv", "n,v\n" + "1,\n" * 3 + "2,2.5\n" * 500)
    with pytest.warns(UserWarning, match=r'schema=\{"v": float\}, or confirm it with schema=\{"v": str\}'):
        assert list(fl.stream(path))[-1]["v"] == "2.5"
    assert list(fl.stream(path, fl.CSV({"v": float})))[-1]["v"] == 2.5


def pages(texts):
    return "\n".join(
        json.dumps({"a": [1], "data": [{"text": t} for t in texts[n::2]], "z": [{}]}, indent=1) for n in (0, 1)
    )


OPTIONS = {
    "escape": (
        fl.CSV(escape="\\"),
        'a"\n,',
        lambda texts: "text\n" + "".join('"' + t.replace('"', '\\"') + '"\n' for t in texts),
    ),
    "delimiter": (fl.CSV(delimiter="::"), ":a", lambda texts: "n::text\n" + "".join(f"1::{t}\n" for t in texts)),
    "extra_cells": (fl.CSV(extra_cells="ignore"), "a", lambda texts: "n,text\n" + "".join(f"1,{t},x\n" for t in texts)),
    "field": (fl.JSONL(field="data"), "]}", pages),
    "newline lf": (fl.Lines(newline="\n"), "a\rb\r", lambda texts: "".join(t + "\n" for t in texts)),
    "newline cr": (fl.Lines(newline="\r"), "\na\nb", lambda texts: "".join(t + "\r" for t in texts)),
    "newline crlf": (fl.Lines(newline="\r\n"), "\na\rb\n\r", lambda texts: "".join(t + "\r\n" for t in texts)),
}


@pytest.mark.parametrize("shard_by", ["rows", "files"])
@pytest.mark.parametrize("option", OPTIONS)
def test_each_row_comes_once_over_ranks_and_after_resuming(option, shard_by, write, large):
    warnings.filterwarnings("ignore", ".*feedline (index|convert)")
    format, text, content = OPTIONS[option]
    parts = [[f"{n}-{part}{text}" for n in range(count)] for part, count in enumerate([24, 0, 12])]
    urls = [write(str(n), content(texts) if texts else "").as_uri() for n, texts in enumerate(parts)]

    def loader(rank):
        return fl.DataLoader(
            fl.stream(urls, format), 3, shuffle=True, shuffle_buffer=4, shard=(rank, 2), shard_by=shard_by
        )

    served = []
    for rank in range(2):
        whole = [batch["text"] for batch in loader(rank)]
        served += [text for batch in whole for text in batch]
        for steps in range(1, len(whole)):
            before, after = loader(rank), loader(rank)
            batches = iter(before)
            list(islice(batches, steps))
            after.load_state_dict(before.state_dict())
            assert [batch["text"] for batch in after] == whole[steps:]
    assert sorted(served) == sorted(fl.read(urls, format).column("text")) == sorted(parts[0] + parts[2])
