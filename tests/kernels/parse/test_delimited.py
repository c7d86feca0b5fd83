import csv
import io
import random

import numpy as np

from feedline.kernels.parse.delimited import copy_text, scan_lines, split_cells
from feedline.kernels.parse.kinds import NO_BYTE

COMMA, QUOTE = b',"'


def array(data):
    return np.frombuffer(bytearray(data), np.uint8)


def scan(data, final=True, delimiter=COMMA, quote=QUOTE, keep_blank=True):
    found = np.empty((3, len(data) + 1), np.int64)
    count, used, lines = scan_lines(array(data), final, delimiter, quote, False, keep_blank, found)
    return found[:, :count].T.tolist(), used, lines


def cells_of(data, start, end, width=40):
    starts, ends, styles = (np.empty((1, width), dtype) for dtype in (np.int64, np.int64, np.uint8))
    counts, out, offsets = np.empty(1, np.int64), np.empty(len(data), np.uint8), np.empty(width + 1, np.int64)
    split_cells(array(data), np.array([start]), np.array([end]), COMMA, QUOTE, False, starts, ends, styles, counts)
    copy_text(array(data), starts[0], ends[0], styles[0], QUOTE, out, offsets)
    return None if counts[0] < 0 else [bytes(out[offsets[i] : offsets[i + 1]]).decode() for i in range(counts[0])]


def noise(rng):
    return "".join(rng.choices(["a", "b" * 33, ",", '"', '""', "\n", "\r", "\r\n"], k=rng.randint(0, 25))).encode()


def test_lines_are_those_of_splitlines():
    rng = random.Random(0)
    for _ in range(2000):
        data = noise(rng)
        found, used, lines = scan(data, delimiter=NO_BYTE, quote=NO_BYTE)
        assert [data[start:end] for start, end, _ in found] == data.splitlines()
        assert (used, lines) == (len(data), len(found))


def test_records_and_cells_are_those_of_the_csv_module():
    rng = random.Random(1)
    for _ in range(5000):
        data = noise(rng)
        found, used, _ = scan(data)
        rows = [cells_of(data, start, end) for start, end, _ in found]
        try:
            expected = [row or [""] for row in csv.reader(io.StringIO(data.decode(), newline=""), strict=True)]
        except csv.Error:
            assert None in rows or used < len(data), data
        else:
            assert rows == expected, data
            assert [line for _, _, line in found] == [len(data[:start].splitlines()) for start, _, _ in found]


def test_a_cut_buffer_gives_only_records_that_the_whole_one_has():
    rng = random.Random(2)
    for _ in range(300):
        data = noise(rng)
        whole = scan(data)[0]
        for cut in range(len(data)):
            found, used, lines = scan(data[:cut], final=False)
            rest = [[start + used, end + used, line + lines] for start, end, line in scan(data[used:])[0]]
            assert found + rest == whole


def test_blank_records_are_passed_over_and_still_count_as_lines():
    assert scan(b"a\n\n , ,\nb", keep_blank=False)[0] == [[0, 1, 0], [8, 9, 3]]


def test_spans_outside_the_data_are_not_followed():
    assert cells_of(b"a,b", -5, 1000) == ["a", "b"]
