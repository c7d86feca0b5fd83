import math
import random
import re
import struct
from decimal import Decimal

import numpy as np
import pytest

from feedline.kernels.parse import kinds as k
from feedline.kernels.parse.numbers import parse_numbers


def parse(cells, decimal="."):
    lengths = np.array([len(cell.encode()) for cell in cells])
    ends = lengths.cumsum()[:, None]
    data = np.frombuffer(bytearray("".join(cells).encode()), np.uint8)
    out = [np.zeros((1, len(cells)), dtype) for dtype in (np.uint16, np.int64, np.float64)]
    parse_numbers(data, ends - lengths[:, None], ends, np.zeros(1, np.int64), ord(decimal), *out)
    return list(zip(*(array[0].tolist() for array in out), strict=True))


def test_floats_are_rounded_as_python_rounds_them():
    rng = random.Random(0)
    values = [rng.gauss(0, 1) * 10 ** rng.randint(-30, 30) for _ in range(20_000)]
    cells = [style.format(value) for value in values for style in ("{!r}", "{:.6f}", "{:.18e}", "{:.25e}")]
    results = parse(cells)
    assert sum(kind == k.HARD for kind, _, _ in results) < len(cells) / 100
    cells += [repr(struct.unpack("d", rng.randbytes(8))[0]).replace("nan", "0.0") for _ in range(20_000)]
    for value in values[:5000]:
        tie = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
        cells += [f"{tie:.16e}", f"{tie:.18e}", f"{tie:.27e}"]
    cells += ["9007199254740993.0", "9007199254740995.0", "-0.0", "0." + "0" * 40 + "1", "1e22", "1e23", "5e-324"]
    for cell, (kind, _, value) in zip(cells, parse(cells), strict=True):
        assert kind == k.HARD or (kind, repr(value)) == (k.FLOAT, repr(float(cell))), cell


@pytest.mark.parametrize(
    ("cell", "kind", "value"),
    [
        (" -12 ", k.INT, -12),
        ("+3", k.INT, 3),
        ("0", k.INT, 0),
        ("007", k.CODE, 7),
        (str(2**53), k.INT, 2**53),
        (str(2**53 + 1), k.LONG, 2**53 + 1),
        (str(2**63 - 1), k.LONG, 2**63 - 1),
        (str(-(2**63)), k.LONG, -(2**63)),
        (str(2**63), k.HUGE, 0),
        (str(2**64 + 1), k.HUGE, 0),
    ],
)
def test_integers(cell, kind, value):
    assert parse([cell])[0][:2] == (kind, value)


def test_words():
    found = parse(["", " ", "NA", "#N/A", "TRUE", "false", "Yes", "-Inf", "nano", "é"])
    expected = [k.EMPTY, k.EMPTY, k.MISSING, k.MISSING, k.BOOL, k.BOOL, k.YES_NO, k.FLOAT, k.TEXT, k.TEXT]
    assert [kind for kind, _, _ in found] == expected
    assert [value for _, _, value in found[4:8]] == [1, 0, 1, -math.inf]


def test_a_decimal_comma_replaces_the_point():
    (kind, _, value), (other, _, _) = parse(["1,5", "1.5"], ",")
    assert (kind, value, other) == (k.FLOAT, 1.5, k.TEXT)


def test_exactly_the_well_formed_cells_are_numbers():
    rng = random.Random(1)
    cells = ["".join(rng.choices("0123456789+-.eE x", k=rng.randint(1, 7))) for _ in range(50_000)]
    for cell, (kind, _, _) in zip(cells, parse(cells), strict=True):
        expected = re.fullmatch(r" *[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)? *", cell)
        assert bool(kind & (k.INT | k.CODE | k.FLOAT | k.HARD)) == bool(expected), cell
