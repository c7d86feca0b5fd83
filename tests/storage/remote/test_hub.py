"""The Hub limits the calls to its API, so their count must not grow with that of the files."""

import struct

import pytest

import feedline as fl
from feedline.storage.remote.drivers import generic


@pytest.mark.parametrize("source", [fl.read, fl.stream])
@pytest.mark.parametrize("named", ["d", "d/*.txt", "one by one"])
def test_a_folder_is_not_listed_for_each_file(hub, source, named, monkeypatch):
    monkeypatch.setattr(generic, "RECHECK_SECONDS", 0)
    lines = {f"d/{n:02}.txt": f"{n} " + "x" * 5 * n for n in range(40)}
    for name, line in lines.items():
        hub.put(name, line.encode())
    urls = [f"{hub.url}/{name}" for name in lines] if named == "one by one" else f"{hub.url}/{named}"
    rows = source(urls, storage_options=hub.options)
    for _ in range(2):
        assert [row["text"] for row in rows] == list(lines.values())
    assert hub.api_calls() <= 6


def test_nor_for_each_token_file_that_looks_for_its_index(hub):
    for n in range(20):
        hub.put(f"d/{n:02}.bin", struct.pack("<H", n))
    rows = fl.read(f"{hub.url}/d", fl.Tokens("uint16"), storage_options=hub.options)
    assert [row["input_ids"].tolist() for row in rows] == [[n] for n in range(20)]
    assert hub.api_calls() <= 6


@pytest.mark.parametrize(("size", "tags"), [(10, True), (1000, True), (1000, False)])
def test_a_file_that_is_replaced_by_one_of_its_size_is_noticed(hub, size, tags, monkeypatch):
    hub.tags = tags
    monkeypatch.setattr(generic, "RECHECK_SECONDS", 1000 if tags else 0)
    hub.put("a.txt", b"a" * size)
    rows = fl.stream(f"{hub.url}/a.txt", storage_options=hub.options)
    hub.put("a.txt", b"b" * size)
    with pytest.raises(fl.DataError, match="changed"):
        list(rows)
    assert list(fl.stream(f"{hub.url}/a.txt", storage_options=hub.options)) == [{"text": "b" * size}]
