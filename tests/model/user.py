"""What a recipe's code may call besides feedline: documents, writers of their files, and a user's own functions.

A document's values all follow from its number, and no two documents share a token.
"""

import gzip
import hashlib
import io
import json
import random
import shutil
import struct
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from feedline import image as fi

STRIDE = 16  # document n has the tokens 16n + 1, 16n + 2, ...
LONGEST = 7
KINDS = ["ant", "bee", "cat"]
KEYS = ("input_ids", "id", "text", "key", "image")  # each of these columns tells a row's number
FEATURES = {
    "id": fl.FixedLenFeature([], "int64"),
    "input_ids": fl.VarLenFeature("int64"),
    "kind": fl.FixedLenFeature([], "str"),
    "score": fl.FixedLenFeature([], "float32"),
}


def tokens(number, length):
    return list(range(STRIDE * number + 1, STRIDE * number + 1 + length))


@cache
def _drawn(number):
    rng = random.Random(number)
    length = 0 if rng.random() < 0.05 else rng.randint(1, LONGEST)
    return length, rng.choice(KINDS), None if rng.random() < 0.2 else number + 0.5


def document(number):
    length, kind, score = _drawn(number)
    return {"id": number, "input_ids": tokens(number, length), "kind": kind, "score": score}


def typed_document(number):
    """Its types show even in a batch where every sequence is empty and every score is missing."""
    row = document(number)
    return {**row, "input_ids": np.array(row["input_ids"], np.int64), "score": row["score"] or float("nan")}


def number(row):
    name = next(name for name in KEYS if name in row)
    if name == "input_ids":
        return int(row[name][0]) // STRIDE if len(row[name]) else 0
    return int(row[name].removesuffix("\r.") if name == "text" else row[name])


def numbers(batch):
    name = next(name for name in KEYS if name in batch)
    return np.array([number({name: value}) for value in batch[name]], np.int64)


def unless(bad, row):
    if bad:
        raise fl.DataError("this row is of no use")
    return row


def spelled_out(ids):
    return "".join(f"{token} " for token in ids)


def word_tokenizer(documents):
    """It takes each number for the token with that id."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    vocabulary = {str(token) if token else "<end>": token for token in range(STRIDE * (documents + 2))}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<end>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<end>"])
    return tokenizer


def collate(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def columns(numbers):
    rows = [typed_document(number) for number in numbers]
    offsets = np.cumsum([0, *(len(row["input_ids"]) for row in rows)])
    return {
        "id": np.array(numbers, np.int64),
        "input_ids": fl.Ragged(np.array([token for row in rows for token in row["input_ids"]], np.int64), offsets),
        "kind": [row["kind"] for row in rows],
        "score": np.array([row["score"] for row in rows], np.float64),
    }


def table(numbers):
    types = {"id": pa.int64(), "input_ids": pa.list_(pa.int64()), "kind": pa.string(), "score": pa.float64()}
    return pa.Table.from_pylist([document(number) for number in numbers], pa.schema(types))


class Shelf:
    """A user's own dataset object."""

    def __init__(self, numbers):
        self.numbers = numbers

    def __len__(self):
        return len(self.numbers)

    def __getitem__(self, index):
        return typed_document(self.numbers[index])


def _write_lines(path, lines):
    data = "".join(f"{line}\n" for line in lines).encode()
    Path(path).write_bytes(gzip.compress(data, mtime=0) if path.endswith(".gz") else data)
    return path


def jsonl(path, numbers, broken=()):
    return _write_lines(path, ['{"id": "cut' if n in broken else json.dumps(document(n)) for n in numbers])


def csv(path, numbers, broken=()):
    def line(row):
        return f"{row['id']},{row['kind']}" + ("" if row["id"] in broken else f",{row['score'] or ''}")

    return _write_lines(path, ["id,kind,score", *(line(document(n)) for n in numbers)])


def wrapped(path, numbers):
    return _write_lines(
        path, ['{"before": [{}], "data": [', ",\n".join(json.dumps(document(n)) for n in numbers), "]}"]
    )


def escaped(path, numbers):
    rows = (f'{n}::"{document(n)["kind"]}"' + '::"a \\" to drop"' * (n % 2) for n in numbers)
    return _write_lines(path, ["id::kind", *rows])


def stray(path, numbers):
    return _write_lines(path, [f"{n}\r." for n in numbers])


def lines(path, numbers):
    return _write_lines(path, numbers)


def parquet(path, numbers):
    pq.write_table(table(numbers), path, row_group_size=3)
    return path


def published(root, shards):
    """A folder, or a zip, with these shards of a training set among files that are not its data."""
    folder = Path(root.removesuffix(".zip"))
    for name, numbers in {**shards, "part=0/test.parquet": range(3)}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table(numbers), folder / name, row_group_size=3)
    (folder / "stats.json").write_text("{}")
    if root.endswith(".zip") and not Path(root).exists():
        shutil.make_archive(str(folder), "zip", folder)
    return root


def arrow(path, numbers):
    rows = table(numbers)
    with (pa.ipc.new_stream if path.endswith("s") else pa.ipc.new_file)(path, rows.schema) as writer:
        writer.write_table(rows, max_chunksize=4)
    return path


def tfrecord(path, numbers, broken=()):
    fl.write(fl.as_dataset(columns(numbers)).cast({"score": "float32"}), path)
    data, start = bytearray(Path(path).read_bytes()), 0
    for n in numbers:
        data[start + 12] ^= n in broken
        start += 16 + struct.unpack_from("<Q", data, start)[0]
    Path(path).write_bytes(data)
    return path


def tar(path, numbers):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for n in numbers:
            member = tarfile.TarInfo(f"{n}.txt")
            member.size = 3
            archive.addfile(member, io.BytesIO(document(n)["kind"].encode()))
    return path


def megatron(path, numbers):
    sequences = [document(n)["input_ids"] for n in numbers]
    sizes = np.array([len(sequence) for sequence in sequences], "<i4")
    arrays = sizes, (2 * (sizes.cumsum() - sizes)).astype("<i8"), np.arange(len(sizes) + 1, dtype="<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, len(sizes), len(sizes) + 1)
    Path(path).with_suffix(".idx").write_bytes(header + b"".join(array.tobytes() for array in arrays))
    np.array([token for sequence in sequences for token in sequence], "<u2").tofile(path)
    return path


def npy(path, numbers):
    np.save(path, np.array([tokens(n, 3) for n in numbers], np.int64))
    return path


def npz(path, numbers):
    np.savez(path, id=np.array(numbers), input_ids=np.array([tokens(n, 3) for n in numbers], np.int64))
    return path


def own_format(file):
    """For `fl.Reader`, of the files of `lines`."""
    while some := file.readlines(7):
        yield table([int(line) for line in some])


def mapped(name, numbers):
    """The columns, with one of them in a file."""
    np.save(name, np.array(numbers, np.int64))
    return {**columns(numbers), "id": np.load(name, mmap_mode="r")}


def captioned(root, suffix, classes):
    """As `folder`, in the split "train", and with the number in a ".txt" beside each file."""
    folder(f"{root}/test", suffix, classes[:1])
    for each in suffix, ".txt":
        folder(f"{root}/train", each, classes)
    return root


def folder(root, suffix, classes):
    """A folder for each range of numbers, and a file for each number."""
    for label, numbers in enumerate(classes):
        Path(root, f"class{label}").mkdir(parents=True, exist_ok=True)
        for n in numbers:
            Path(root, f"class{label}", f"{n:04}{suffix}").write_text(str(n))
    return root


def augmenting(column, own):
    """Views of an image that take nested random steps. With `own`, one of those is a user's function."""
    turn = fi.Apply(lambda image, rng: np.roll(image, rng.integers(3), 1)) if own else fi.RandomFlip()
    either = fi.RandomChoice([turn, [fi.RandomApply([fi.ColorJitter(0.5, hue=0.2)]), fi.GaussianBlur(3)]])
    erasing = fi.RandomErasing(1, (0.2, 0.3), (1, 1), "random")
    return fi.Pipeline(column, either, fi.Views(**{column: (2, [fi.RandAugment(1)])}), fi.Normalize(1, 2), erasing)


def jpeg(number):
    """Large enough to be decoded smaller, with an EXIF turn."""
    from PIL import Image

    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 1 + number % 8
    Image.fromarray(picture(number)).resize((75, 67)).save(file, "JPEG", exif=exif)
    return file.getvalue()


def reducing(column):
    steps = (
        fi.RandomFlip(),
        fi.RandomResizedCrop(6),
        fi.Normalize(1, 2),
        fi.RandomErasing(1, (0.2, 0.3), (1, 1), "random"),
    )
    return fi.Pipeline(column, fi.Decode(reduce=True), *steps)


def annotated(number):
    """A picture with a mask, a size to reach, and a box that stays in sight among some that do not."""
    boxes = [[2, 1, 3, 3], *[[9, 9, 12, 12]] * (number % 3)]
    row = {"photo": picture(number), "mask": picture(number)[..., 0], "boxes": boxes, "tags": list(range(len(boxes)))}
    return row | {"tall": 8 + number % 2}


def moving():
    size = "tall", 10
    scale = fi.RandomChoice(
        [fi.ScaleJitter(size, (1, 1.2)), fi.RandomShortestSize([8, 9]), fi.Resize(size, cover=True)]
    )
    turns = fi.RandomVerticalFlip(), fi.RandomRotation(30), fi.RandomAffine(5, scale=(0.9, 1.1), shear=5)
    return fi.Pipeline("photo", scale, *turns, fi.CenterCrop(8), masks="mask", boxes="boxes", box_labels="tags")


def summed_up(row, name):
    """With one number in place of the columns of `annotated`."""
    assert row["tags"].tolist() == [0]
    found = np.concatenate([row[each].view(np.uint8).ravel() for each in ("photo", "mask", "boxes")])
    return {key: value for key, value in row.items() if key not in annotated(0)} | {name: fingerprint(found)}


def picture(number):
    return np.random.default_rng(number).integers(256, size=(4, 5, 3), dtype=np.uint8)


def fingerprint(array):
    return int.from_bytes(hashlib.blake2b(array.tobytes(), digest_size=7).digest())
