"""A small job of every kind, which `feedline compile` runs so that their kernels are compiled.

A kernel is compiled for each list of types that it is called with. So the jobs are like real ones, with the types
that real data has most.
"""

import csv
import io
import json
import sys
import tarfile
import warnings
from collections import deque
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import feedline as fl
from feedline.formats import decoded

ROWS = 5000  # more than are shuffled by Fisher-Yates


def epoch(source: Any, **options: Any) -> None:
    deque(fl.DataLoader(source, 32, shuffle=True, **options), maxlen=0)


def both_ways(path: Path, format: Any = None, **options: Any) -> None:
    epoch(fl.read(path, format), **options)
    epoch(fl.stream(path, format), **options)
    epoch(fl.stream(path, format), shard_by="files", steps=2, **options)


def records() -> list[dict[str, Any]]:
    return [
        {"ids": [row % 99] * (1 + row % 7), "x": [row / 4] * 4, "y": row % 3, "text": f'row "{row % 50}"'}
        for row in range(ROWS)
    ]


def json_files(folder: Path) -> None:
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in records()))
    (folder / "a.json").write_text(json.dumps({"data": records()}))
    both_ways(folder / "a.jsonl", pad={"ids": 0})
    both_ways(folder / "a.json", fl.JSONL(field="data"), pad={"ids": 0})
    decoded.SMALL_BYTES = 0  # a large file is read in place
    epoch(fl.read(folder / "a.jsonl"), pad={"ids": 0})


def csv_and_text(folder: Path) -> None:
    from feedline.text import Field, Iterator, LabelField, TabularDataset, Vocab

    (folder / "numbers.csv").write_text("a,b,c,d,e,f,g,h\n" + ("0.12345," * 7 + "1234567\n") * 2 * ROWS)
    with (folder / "words.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "y"), *((row["text"], row["y"]) for row in records())])
    both_ways(folder / "numbers.csv")
    both_ways(folder / "words.csv")
    both_ways(folder / "words.csv", fl.Lines())
    fields = {"text": Field("text", numericalizer=Vocab()), "y": LabelField("y")}
    examples = TabularDataset(folder / "words.csv", fields, format="csv")
    examples.finalize_fields()
    deque(Iterator(examples), maxlen=0)


def tfrecord(folder: Path) -> None:
    fl.write(records(), folder / "a.tfrecord")
    both_ways(folder / "a.tfrecord", pad={"ids": 0})


def sequences(folder: Path) -> None:
    offsets = np.append(0, (1 + np.arange(ROWS) % 7).cumsum())
    masks = fl.Pad(0, attention_mask="attention_mask", padding_mask="padding_mask")
    for dtype in "uint16", "int32", "int64", "float32":
        rows = fl.as_dataset({"ids": fl.Ragged(np.ones(offsets[-1], dtype), offsets), "y": np.zeros(ROWS, dtype)})
        fl.write(rows, folder / f"{dtype}.parquet")
        for source in rows, fl.read(folder / f"{dtype}.parquet"), fl.stream(folder / f"{dtype}.parquet"):
            epoch(source)
            epoch(source, pad={"ids": masks}, bucket_by="ids")
            if dtype != "float32":
                epoch(source, pad={"ids": fl.Pad(0, dtype="int64")})
                epoch(source.keep("ids").pack("ids", 16, split=True))
                epoch(source.keep("ids").pack("ids", 16, split=False))
        next(iter(fl.DataLoader({"y": np.zeros(1 << 20, dtype)}, 4096, shuffle=True)))
    epoch(fl.mix([rows, rows], [1, 2], length=3 * ROWS))


def tokens(folder: Path) -> None:
    """`Tokenize` remembers the ids of words. Its kernels are the same for any tokenizer, so none need be installed."""
    from feedline.lm.words import WordIds

    ids = WordIds(lambda texts: [[0] * len(text.split()) for text in texts], {"Ġa": 0})
    for _ in range(2):
        ids(["to be or not to be"] * ROWS)


def tables(folder: Path) -> None:
    values = np.arange(ROWS)
    columns = {"key": [f"k{value % 50}" for value in values], "id": values % 9, "x": values.astype(np.float32)}
    fl.write(columns, folder / "a.parquet")
    table = fl.read(folder / "a.parquet")
    fitted = table.encode_labels(["key", "id"], unknown="<unk>")
    for source in table, fl.stream(folder / "a.parquet"):
        epoch(source.encode_labels(["key", "id"], fitted.classes, unknown="<unk>"))
        epoch(source.hash_labels(["key", "id"], 16), group_by="id")
    for source in table, fl.as_dataset(columns):
        epoch(source.drop("key").windows(256))
        epoch(source.drop("key").windows(16, by="id"))
    log = {"key": ["k1", "k2"] * 2 * ROWS, "n": pa.array([None, 1] * 2 * ROWS)}
    fl.write(pa.table(log), folder / "log.parquet")
    clicks = fl.stream(folder / "log.parquet").encode_labels("key", fitted.classes, unknown="<unk>")
    clicks = clicks.fill_missing({"n": 0}).stack("counts", ["n"]).stack("ids", ["key"], "int64")
    deque(fl.DataLoader(clicks, 4 * ROWS), maxlen=0)
    with tarfile.open(folder / "a.tar", "w") as shard:
        member = tarfile.TarInfo("0.cls")
        member.size = 1
        shard.addfile(member, io.BytesIO(b"1"))
    epoch(fl.read(folder / "a.tar"))
    epoch(fl.stream(folder / "a.tar"))


def images(folder: Path) -> None:
    from PIL import Image

    from feedline import image as im
    from feedline.image import encoded

    encoded.FIRST_CROPS = 0
    noise = np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)
    photo, turned = Image.fromarray(noise).resize((400, 300)), Image.Exif()
    turned[0x0112] = 6
    (folder / "a").mkdir()
    for name, exif in ("plain", Image.Exif()), ("turned", turned):
        photo.save(folder / f"a/{name}.jpg", exif=exif)
        photo.convert("P").save(folder / f"{name}.mask", "PNG")
    files = fl.read(folder / "a", fl.ImageFolder(beside={"mask": "../{stem}.mask"}))

    def run(*steps: Any, **options: Any) -> None:
        epoch(files.map(im.Pipeline("image", *steps, layout="CHW", **options)))

    crop, normalize = im.RandomResizedCrop(32), im.Normalize((124, 116, 104), (58, 57, 57))
    colours = im.ColorJitter(0.4, 0.4, 0.4, 0.1), im.GaussianBlur(5), im.RandAugment(num_ops=50)
    for last in [], [im.RandomFlip()], [im.RandomFlip(), normalize, im.RandomErasing(p=1)]:
        run(im.Decode(), crop, *last)
        run(im.Decode(reduce=True), crop, *colours, *last)
    run(im.Decode(), im.RandomCrop(32, padding=4, padding_mode="reflect"), normalize, im.CenterCrop(16))
    geometry = im.ScaleJitter((32, 32)), im.RandomRotation(9, "bilinear"), im.RandomCrop(32, pad_if_needed=True)
    run(im.Decode(), *geometry, normalize, masks="mask", annotated="stored")
    labelled = {"image": np.zeros((2, 3, 8, 8), np.float32), "label": np.arange(2)}
    epoch(labelled, batch_fn=im.MixUpCutMix("image", "label", num_classes=2, cutmix_alpha=0))


# The longest come first.
JOBS = {job.__name__: job for job in (images, csv_and_text, json_files, tfrecord, sequences, tables, tokens)}


def possible() -> list[str]:
    """Without the `image` extra, nothing can decode an image."""
    has_extra = find_spec("PIL") and find_spec("simplejpeg")
    return [name for name in JOBS if has_extra or name != "images"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # advice about these files is of no use to the user
    own = Path(sys.argv[2], sys.argv[1])
    own.mkdir()
    JOBS[sys.argv[1]](own)
