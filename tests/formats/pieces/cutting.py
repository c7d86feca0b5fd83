"""Files of numbered rows in every format, and reading their pieces."""

import gzip
import io
import json
import tarfile
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from feedline.data.request import Request
from feedline.formats.tokens import MEGATRON


def text(n):
    return "é" * (n * 7 % 23) + "x" * (400 if n % 41 == 5 else 0)


def table(numbers):
    return pa.table({"n": pa.array(numbers, pa.int64()), "text": pa.array(map(text, numbers), pa.string())})


def objects(numbers):
    return [{"n": n, "text": text(n)} for n in numbers]


def jsonl(numbers, end="\n", start=""):
    lines = (json.dumps(row, ensure_ascii=False) + end * (1 + (row["n"] % 9 == 0)) for row in objects(numbers))
    return (start + "".join(lines)).encode()


def lines(numbers, end="\n"):
    return end.join(f"{n} {text(n)}" for n in numbers)


def csv(numbers):
    return ("n,text\r\n" + "".join(f'{n},"{text(n)}\n{n},""no row"""\r\n' for n in numbers)).encode()


def parquet(numbers, rows=7):
    pq.write_table(table(numbers), sink := io.BytesIO(), row_group_size=rows)
    return sink.getvalue()


def ipc(new, numbers, coded=False):
    rows = table(numbers)
    rows = rows.set_column(1, "text", rows["text"].dictionary_encode()) if coded else rows
    with new(sink := io.BytesIO(), rows.schema) as writer:
        writer.write_table(rows, 6)
    return sink.getvalue()


def tar(numbers):
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w") as archive:
        for n in numbers:
            for suffix, content in ("n", str(n)), ("txt", text(n)):
                member = tarfile.TarInfo(f"{n}.{suffix}")
                member.size = len(content.encode())
                archive.addfile(member, io.BytesIO(content.encode()))
    return sink.getvalue()


def _tfrecord(path, numbers):
    fl.write(fl.as_dataset(table(numbers)), path) if numbers else path.touch()


def megatron(path, numbers):
    sizes = np.array([1 + len(text(n)) for n in numbers], "<i4")
    np.repeat(np.array(numbers, "<u2"), sizes).tofile(path)
    counts = np.array([len(sizes), len(sizes) + 1], "<u8")
    parts = counts, sizes, 2 * (sizes.cumsum(dtype="<i8") - sizes), np.arange(len(sizes) + 1, dtype="<i8")
    header = MEGATRON + (1).to_bytes(8, "little") + b"\x08"
    path.with_suffix(".idx").write_bytes(header + b"".join(part.tobytes() for part in parts))


def _saving(content):
    return lambda path, numbers: path.write_bytes(content(numbers))


# For each kind of file: how to save it, its format, and whether it is cut without counting, and with.
KINDS = {
    "plain.jsonl": (_saving(jsonl), None, True, True),
    "windows.jsonl": (_saving(lambda ns: jsonl(ns, "\r\n", "\ufeff")), None, True, True),
    "mac.jsonl": (_saving(lambda ns: jsonl(ns, "\r")), None, True, True),
    "list.json": (_saving(lambda ns: json.dumps(objects(ns), indent=1).encode()), None, False, True),
    "indented.json": (
        _saving(lambda ns: "\n".join(json.dumps(row, indent=1) for row in objects(ns)).encode()),
        None,
        False,
        True,
    ),
    "pages.json": (
        _saving(lambda ns: "\n".join(json.dumps({"a": 1, "data": objects(p)}) for p in (ns[:9], ns[9:])).encode()),
        fl.JSONL(field="data"),
        False,
        True,
    ),
    "packed.jsonl.gz": (_saving(lambda ns: gzip.compress(jsonl(ns))), None, False, False),
    "some-packed.jsonl": (
        _saving(lambda ns: gzip.compress(jsonl(ns)) if ns and ns[0] else jsonl(ns)),
        None,
        None,
        None,
    ),
    "plain.txt": (_saving(lambda ns: lines(ns).encode()), None, True, True),
    "only-crlf.txt": (
        _saving(lambda ns: lines(ns, "\r\n").replace("éé", "\n").encode()),
        fl.Lines(newline="\r\n"),
        True,
        True,
    ),
    "only-cr.txt": (
        _saving(lambda ns: lines(ns, "\r").replace("éé", "\n").encode()),
        fl.Lines(newline="\r"),
        True,
        True,
    ),
    "escaped.dat": (
        _saving(lambda ns: csv(ns).replace(b",", b"::").replace(b'""', b'\\"')),
        fl.CSV(delimiter="::", escape="\\"),
        False,
        True,
    ),
    "wide.txt": (_saving(lambda ns: lines(ns).encode("utf-16")), fl.Lines("utf-16"), False, False),
    "quoted.csv": (_saving(csv), None, False, True),
    "a.tfrecord": (_tfrecord, None, False, True),
    "a.tar": (_saving(tar), None, False, True),
    "a.parquet": (_saving(parquet), None, True, True),
    "packed.parquet.gz": (_saving(lambda ns: gzip.compress(parquet(ns))), None, False, False),
    "file.arrow": (_saving(lambda ns: ipc(pa.ipc.new_file, ns)), None, True, True),
    "coded.arrow": (_saving(lambda ns: ipc(pa.ipc.new_file, ns, True)), None, True, True),
    "stream.arrow": (_saving(lambda ns: ipc(pa.ipc.new_stream, ns)), None, False, True),
    "coded-stream.arrow": (_saving(lambda ns: ipc(pa.ipc.new_stream, ns, True)), None, False, False),
    "megatron.bin": (megatron, fl.Tokens(), True, True),
    "matrix.npy": (
        lambda path, ns: np.save(path, np.repeat(np.array(ns, "u2")[:, None], 9, axis=1)),
        fl.Tokens(),
        True,
        True,
    ),
}


def saved(folder, kind, counts):
    """A stream of files with so many rows each, which are numbered from 0."""
    folder.mkdir(parents=True, exist_ok=True)
    save, format = KINDS[kind][:2]
    for file, count in enumerate(counts):
        first = sum(counts[:file])
        save(folder / f"{file:03}-{kind}", list(range(first, first + count)))
    return fl.stream(folder, format)


def plain(rows):
    return [
        {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in row.items()}
        for row in rows
    ]


def parts_of(pieces, rng=None):
    """What the readers of all the pieces give. With `rng`, in reads of any size, and often from a saved state."""
    parts = []
    for piece in range(len(pieces.sizes)):
        state, ended = None, False
        while not ended:
            with closing(pieces.open(piece, state)) as reader:
                for _ in range(1 << 30 if rng is None else rng.integers(3)):
                    count = 1000 if rng is None else int(rng.integers(1, 12))
                    if ended := (rows := reader.read(count)) is None:
                        break
                    assert 1 <= len(rows) <= count
                    assert rows.nbytes >= 0
                    parts.append((piece, rows))
                state = json.loads(json.dumps(reader.state()))
        if rng is not None:
            with closing(pieces.open(piece, state)) as reader:
                assert reader.read(1) is None
    return parts


def rows_of(pieces, rng=None):
    return plain(pieces.join(parts_of(pieces, rng)))


def places_of(chunk):
    return [place for (place,) in chunk._origins(Request(np.arange(len(chunk)))).places()]
