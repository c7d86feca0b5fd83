"""Mutated files of each format that we parse give rows or a DataError. FUZZ_ROUNDS makes the run longer."""

import io
import json
import os
import random
import tarfile

import numpy as np
import pytest

import feedline as fl

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "25"))
TELLING = [b"", b"\0", b"\n", b"\r", b'"', b",", b"-", b".", b"e", b"\\", b"[", b"{", b"}", b"7" * 30, b"\xff" * 8]


def numbers(path):
    path.write_text("a,b\n" + "".join(f"{n - 9},{n / 7:.6f}\n" for n in range(400)))


def words(path):
    path.write_text("a,b\n" + "".join(f'{n},"é, ""{n}""\nx"\n' for n in range(9)), encoding="utf-8")


def objects(path):
    rows = ({"ids": [n] * (n % 3), "x": n / 3, "s": "é\n", "o": {"k": [None]}} for n in range(9))
    path.write_text("\n".join(map(json.dumps, rows)))


def archive(path):
    with tarfile.open(path, "w") as tar:
        for name in ("a.txt", "a.cls", "é" * 70 + ".txt", "b/c.txt"):
            member = tarfile.TarInfo(name)
            member.size = 3
            tar.addfile(member, io.BytesIO(b"abc"))
    path.write_bytes(path.read_bytes()[: 12 * 512])


FILES = {
    "numbers.csv": numbers,
    "words.csv": words,
    "objects.jsonl": objects,
    "archive.tar": archive,
    "examples.tfrecord": lambda path: fl.write({"ids": [[1], [2, 3]], "text": ["a", "b"]}, path),
    "tokens.npy": lambda path: np.save(path, np.arange(12, dtype=np.uint16).reshape(3, 4)),
}


def sealed(data):
    """With the checksums of tar headers made valid, so that damage reaches the fields behind them."""
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return data


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_a_mutated_file_gives_rows_or_a_data_error(name, tmp_path):
    rng, path = random.Random(name), tmp_path / name
    FILES[name](path)
    clean, outcomes = path.read_bytes(), set()
    format = fl.Tokens() if name.endswith(".npy") else None
    for number in range(ROUNDS):
        data = bytearray(clean)
        for _ in range(number % 4):
            at, new = rng.randrange(len(data)), rng.choice([*TELLING, rng.randbytes(1)])
            data[at : at + (len(new) if rng.random() < 0.7 else 1)] = new
        path = tmp_path / f"{number}-{name}"
        path.write_bytes(sealed(data))
        for source in (fl.read, fl.stream):
            try:
                list(fl.DataLoader(source(path, format), 300, collate_fn=list, on_error="skip", num_workers=0))
                outcomes.add("rows")
            except fl.DataError:
                outcomes.add("error")
        path.unlink()
    assert "rows" in outcomes


def test_a_numpy_header_that_python_cannot_tokenise_is_a_data_error(tmp_path):
    path = tmp_path / "tokens.npy"
    np.save(path, np.arange(3))
    path.write_bytes(path.read_bytes().replace(b"}", b" "))
    with pytest.raises(fl.DataError, match="NumPy header is damaged"):
        fl.read(path, fl.Tokens())
