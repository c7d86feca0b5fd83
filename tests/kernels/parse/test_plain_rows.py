import random
import re

import numpy as np
import pytest

import feedline as fl
from feedline.formats.csv import parser
from feedline.kernels.parse.plain_rows import parse_plain_rows
from tests.batches import plain

ODD = [
    "",
    "NA",
    "007",
    "1e-3",
    "+1",
    " 2",
    ".5",
    "5.",
    "-",
    "-0",
    "1.2.3",
    '"4"',
    "0.1234567890123456789",
    "x",
    "1,2",
    "é",
]


def number(rng, whole):
    digits = str(rng.randrange(10 ** rng.randint(1, 7 if rng.random() < 0.97 else 17)))
    places = "".join(rng.choices("0123456789", k=rng.randint(1, 8 if rng.random() < 0.97 else 17)))
    return rng.choice(["", "-"]) + digits + ("" if whole or rng.random() < 0.2 else "." + places)


def is_plain(cell, whole):
    shape = re.fullmatch(r"-?(0|[1-9]\d*)" + ("" if whole else r"(\.\d*)?"), cell)
    return bool(shape) and sum(map(str.isdigit, cell)) <= 15


@pytest.mark.parametrize("seed", range(5))
def test_plain_rows_equal_python_and_all_others_are_listed(seed):
    rng = random.Random(seed)
    whole = [rng.random() < 0.3 for _ in range(3)]
    lines = [",".join(rng.choice(ODD) if rng.random() < 0.1 else number(rng, w) for w in whole) for _ in range(3000)]
    # Short cells come first, since they have a way of their own until a long one is met.
    lines[:0] = [line for line in lines if all(len(cell.lstrip("-")) <= 8 for cell in line.split(","))]
    lengths = np.array([len(line.encode()) for line in lines])
    starts = np.cumsum(lengths + 1) - lengths - 1 + 16
    data = np.frombuffer(bytearray(b"1" * 16 + "\n".join(lines).encode() + b"1" * 65), np.uint8)
    floats, unusual = np.empty((3, len(lines))), np.empty(len(lines), np.int64)
    count = parse_plain_rows(data, starts, starts + lengths, ord(","), np.array(whole), floats, unusual)
    rows = [line.split(",") for line in lines]
    good = [row for row, cells in enumerate(rows) if len(cells) == 3 and all(map(is_plain, cells, whole))]
    assert unusual[:count].tolist() == sorted(set(range(len(lines))) - set(good))
    assert floats[:, good].T.tobytes() == np.array([[float(cell) for cell in rows[row]] for row in good]).tobytes()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("odd", ODD)
def test_a_file_reads_the_same_with_and_without_the_quick_way(odd, tmp_path, monkeypatch):
    rng = random.Random(odd)
    rows = [[str(rng.randrange(-999, 999)), f"{rng.gauss():.6f}"] for _ in range(600)]
    rows[200][0] = rows[400][1] = odd
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, [["n", "x"], *rows])), encoding="utf-8")

    def read():
        dataset = fl.stream(tmp_path / "a.csv", fl.CSV({"n": int, "x": float})).fill_missing({"n": 0})
        loader = fl.DataLoader(dataset, 300, True, on_error="skip")
        return plain(list(loader)), list(map(str, loader.skipped))

    monkeypatch.setattr(parser, "PLAIN_BYTES", 0)
    quick = read()
    monkeypatch.setattr(parser, "PLAIN_BYTES", 10**9)
    assert quick == read()
