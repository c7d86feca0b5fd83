import json
import random

import numpy as np

from feedline.formats.jsonl.fields import Keys
from feedline.kernels.parse import kinds as k
from feedline.kernels.parse.json_text import scan_objects, split_fields, unescape_strings


def array(data):
    return np.frombuffer(bytearray(data), np.uint8)


def split(data):
    """The outcome, and the text, shape and items of the key "a"."""
    fields, shapes = np.zeros((4, 1, 1), np.int64), np.empty((1, 1), np.uint16)
    items, outcomes = np.empty((3, len(data)), np.int64), np.empty((1, 3), np.int64)
    spans, keys = (np.array([0]), np.array([len(data)])), (array(b"a"), np.array([0, 1]), np.array([0]))
    outputs = fields, shapes, items, outcomes, np.empty((0, 3), np.int64), *Keys("a").scratch()
    _, short, _ = split_fields(array(data), *spans, *keys, *outputs)
    start, end, first, count = fields[:, 0, 0]
    numbers = [number if short else json.loads(data[a:b]) for a, b, number in items.T[first : first + count]]
    return outcomes[0, 0], data[start:end], shapes[0, 0], numbers


def value(rng, depth=0):
    choice = rng.randrange(7 if depth < 3 else 4)
    if choice < 2:
        return rng.choice([0, -12, 1.5, 1e-9, True, False, None, float("-inf")])
    if choice < 4:
        return "".join(rng.choices('ab"\\\n{}[],é€😀', k=rng.randrange(5)))
    if choice == 4:
        return [rng.randrange(100) for _ in range(rng.randrange(4))]
    values = [value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return values if choice == 5 else dict(zip("ab", values, strict=False))


def test_accepts_exactly_what_json_loads_accepts():
    rng = random.Random(0)
    for _ in range(20_000):
        data = bytearray(json.dumps({"b": value(rng), "a": value(rng)}, indent=rng.choice([None, 0])).encode())
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(2)] = rng.choices(b'{}[]",:\\ 0e.-+u\tn', k=rng.randrange(2))
        outcome, text, shape, items = split(bytes(data))
        try:
            expected = json.loads(data)
        except ValueError:
            assert outcome != 0, data
            continue
        assert outcome == 0, data
        assert json.loads(text or "null") == expected.get("a")
        found = expected.get("a")
        flat = isinstance(found, list) and all(type(item) in (int, float) for item in found)
        assert (shape == k.LIST) == flat
        assert items == (found if flat else [])


def test_strings_are_unescaped_unless_they_hold_half_a_surrogate_pair():
    rng = random.Random(1)
    pieces = ["a", "é", r"\n", r"\"", r"\\", r"\/", r"\u0041", r"\u00e9", r"\u20AC", r"\ud83d", r"\ude00"]
    for _ in range(5000):
        text = '"' + "".join(rng.choices(pieces, k=rng.randrange(5))) + '"'
        expected, data = json.loads(text), text.encode()
        whole = not any(0xD800 <= ord(char) < 0xE000 for char in expected)
        assert split(b'{"a":' + data + b"}")[2] == (k.TEXT if whole else k.NESTED), text
        out, offsets = np.empty(len(data), np.uint8), np.empty(2, np.int64)
        unescape_strings(array(data), np.array([0]), np.array([len(data)]), np.array([True]), out, offsets)
        assert not whole or bytes(out[: offsets[1]]).decode() == expected


def test_nesting_is_limited():
    outcomes = [split(b'{"a":' + b"[" * depth + b"]" * depth + b"}")[0] for depth in (k.MAX_DEPTH - 1, k.MAX_DEPTH)]
    assert outcomes == [0, k.TOO_DEEP]


def test_objects_of_a_list_are_found_with_their_lines():
    rng = random.Random(2)
    rows = [{"a": value(rng), "b": value(rng)} for _ in range(200)]
    data = json.dumps(rows, indent=1).encode()[1:]
    found = np.empty((3, 300), np.int64)
    count, used, _ = scan_objects(array(data), found)
    assert [json.loads(data[start:end]) for start, end, _ in found.T[:count]] == rows
    assert found[2, :count].tolist() == [data.count(b"\n", 0, start) for start in found[0, :count]]
    assert data[used:] == b"\n]"


def test_long_lists_of_integers_are_read_as_json_loads_reads_them():
    rng = random.Random(2)
    for _ in range(5000):
        numbers = [str(rng.randrange(10 ** rng.randrange(11))) for _ in range(8)]
        numbers[rng.randrange(8)] = rng.choice(
            ["0", "00", "012", "", "-5", "1.5", "1e3", "7 ", " 7", "1 2", "1é", "9:"]
        )
        data = ('{"a":[' + rng.choice([",", ", "]).join(numbers) + "]}").encode()
        data = data[: rng.choice([None, None, rng.randrange(len(data))])]
        outcome, _, _, items = split(data)
        try:
            expected = json.loads(data)["a"]
        except ValueError:
            assert outcome != 0, data
        else:
            assert (outcome, items) == (0, expected), data
