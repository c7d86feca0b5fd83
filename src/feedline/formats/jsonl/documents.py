"""Files that are one JSON value, but no list of objects: telling what they hold, and the Python that reads that."""

import json
import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from feedline.errors import printable, quoted
from feedline.formats.jsonl.wrapped import Walk
from feedline.kernels.parse.kinds import CLOSED, MEMBER
from feedline.storage.compression import compression_of, is_utf8
from feedline.storage.file import File
from feedline.storage.remote.address import is_url

_CHECKED_BYTES = 1 << 20  # Python's objects can take 30 times the size of their JSON
_MOST_MEMBERS = 1000
_DEEPEST = 3  # objects around a list of records
_RECORDS = re.compile(rb"\[\s*\{")
_FIRST_KEY = re.compile(rb'\{\s*"((?:[^"\\]|\\.){0,200})"')


class Member(NamedTuple):
    """A key of an object. `items` counts those of its value, which begins with `opening`."""

    key: str
    opening: bytes
    value: memoryview
    items: int


class Table(NamedTuple):
    """`advice` says what the object is, and gives the call that reads its rows. `key` is its largest member's."""

    advice: str
    key: str


def spans_lines(head: bytes, final: bool) -> bool:
    """Whether the first JSON value in `head` goes on after its first line, and is valid as far as that shows."""
    first = re.match(rb"\s*([^\r\n]*)\s*(\S?)", head)
    assert first is not None
    if not first[2] or (first[2] == b"{" and first[1].rstrip().endswith(b"}")):
        return False
    text = head[first.start(1) :][:_CHECKED_BYTES].decode(errors="replace")
    try:
        _, end = json.JSONDecoder(parse_int=float).raw_decode(text)
    except json.JSONDecodeError as error:
        cut = not final or len(head) > _CHECKED_BYTES
        return cut and (error.msg.startswith("Unterminated string") or error.pos > len(text) - len("-Infinity "))
    except RecursionError:
        return False
    return re.search(r"[\r\n]", text[:end]) is not None


def list_advice(load: str, opening: bytes, field: str | None = None) -> str:
    """For a list of other things than objects, which begins with `opening`. `load` is from `loading`."""
    items = "data" if field is None else f"data[{field!r}]"
    advice = _with_data(load, f'[{{"value": item}} for item in {items}]')
    if re.match(rb"\s*\[\s*\[\s*[^\s{]", opening):
        return f"{advice}, or, for rows of cells, fl.as_dataset(list(map(tuple, {items})))."
    return f"{advice}."


def table_within(load: str, head: bytes, least: int, columns: bool = True, records: bool = True) -> Table | None:
    """The table, if the file is one object that holds one of `least` rows or more, as `columns` or as `records`."""
    members = _members(memoryview(head))
    if not members:
        return None
    found = columns and _by_columns(load, members, max(2, least))
    found = found or (records and _by_records(load, members, least, ()))
    return Table(found, max(members, key=lambda member: len(member.value)).key) if found else None


def _members(text: memoryview, whole: bool = True) -> list[Member]:
    """Those of the object in `text`, which may be cut short. With `whole`, there are none if anything follows it."""
    walk, starts, end = Walk(), list[tuple[str, int, int]](), None
    for event, at in walk.stops(np.frombuffer(text, np.uint8)):
        if event == MEMBER and end is None:
            starts.append((walk.key, at, walk.commas))
            if len(starts) > _MOST_MEMBERS:
                break
        elif event == CLOSED and end is None:
            end = at
            if not whole:
                break
        else:
            return []
    if len(starts) <= _MOST_MEMBERS:
        starts.append(("", end or len(text), walk.commas))
    members = []
    for (key, start, before), (_, stop, commas) in pairwise(starts):
        opening = bytes(text[start:stop][:1024])
        filled = re.match(rb"[\[{]\s*[^\s\]}]", opening) is not None
        members.append(Member(key, opening, text[start:stop], commas - before + 1 if filled else 0))
    return members


def _by_columns(load: str, members: list[Member], least: int) -> str | None:
    """The orients of pandas' `to_json`, and a dict of lists."""
    named = {member.key: member for member in members}
    if {"columns", "data"} <= named.keys() and re.match(rb"\[\s*\[", named["data"].opening):
        call = _with_data(load, '[dict(zip(data["columns"], row)) for row in data["data"]]')
        return f'a table whose names are under "columns" and whose rows are under "data". {call}.'
    counts = {member.items for member in members[:-1]} or {members[0].items}  # the last may be cut short
    even = len(counts) == 1 and min(counts) >= least and members[-1].items <= min(counts)
    if all(member.opening.startswith(b"[") for member in members):
        whole = members[-1].items in counts or members[-1].value[-1] != ord("}")
        if even and whole and not all(_RECORDS.match(member.opening) for member in members):
            return f"an object of columns. {_with_data(load, 'data')}."
        return None
    firsts = {found[1] if (found := _FIRST_KEY.match(member.opening)) else None for member in members}
    if len(firsts) > 1 or (first := firsts.pop()) is None:
        return None
    if even and (first.isdigit() or (1 < len(members) < min(counts) and not members[0].key.isdigit())):
        call = _with_data(load, "{name: list(column.values()) for name, column in data.items()}")
        return f"an object of columns. {call}."
    if len(members) >= least:
        call = _with_data(load, '[{"key": key, **row} for key, row in data.items()]')
        return f"an object with a record under each key. {call}."
    return None


def _by_records(load: str, members: list[Member], least: int, path: tuple[str, ...]) -> str | None:
    lists = [member for member in members if _RECORDS.match(member.opening)]
    lists.sort(key=lambda member: -len(member.value))
    size, largest = sum(len(member.value) for member in members), max(members, key=lambda member: len(member.value))
    evident = 2 * sum(len(member.value) for member in lists) > size or (len(lists) == 1 and lists[0].items > 1)
    if evident and lists[0].items >= least:
        key = lists[0].key
        if path:
            call = _with_data(load, "data" + "".join(f"[{step!r}]" for step in (*path, key)))
            return f"an object with a list of records deep within. {call}."
        others = f", or another of {quoted([member.key for member in lists], 200)}" if lists[1:] else ""
        coco = {"images", "annotations"} <= {member.key for member in lists}
        others += ". COCO(images) gives each image with its boxes" if coco else ""
        return f"an object with a list of records. Read those with JSONL(field={quoted(key, 1000)}){others}."
    if len(path) < _DEEPEST and largest.opening.startswith(b"{") and 2 * len(largest.value) > size:
        inner = _members(largest.value, whole=False)
        return _by_records(load, inner, max(2, least), (*path, largest.key)) if inner else None
    return None


def _with_data(load: str, rows: str) -> str:
    return printable(f"Read its rows with data = {load} and fl.as_dataset({rows})")


def loading(file: File, encoding: str) -> str:
    """The Python that gives all of the file's JSON."""
    if not is_utf8(encoding) or ".zip" in file.name.lower():
        return f"json.loads(' '.join(fl.read({file.name!r}, fl.Lines({encoding!r})).column('text')))"
    if (compression := compression_of(file)) or is_url(file.name):
        return f"json.load(fsspec.open({file.name!r}, compression={compression!r}).open())"
    return f"json.load(open({file.name!r}, 'rb'))"
