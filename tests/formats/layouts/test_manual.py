"""Each line of the table that opens docs/formats.md reads what it says, without a warning."""

import datetime
import io
import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

import feedline as fl

PAGE = Path(__file__).resolve().parents[3] / "docs" / "formats.md"
TWO = {"n": [1, 2]}


def parse(file):
    yield {"gene": file.read().decode().split()}


def make_files(put):
    Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "png")
    pictures = ["pets/train/cat/1", "pets/train/dog/1", "pets/test/dog/1"]
    pictures += [
        f"{folder}/{n}" for folder in ("photos", "scenes/images", "scenes/masks", "coco/images") for n in (1, 2)
    ]
    images = [{"id": n, "file_name": f"{n}.png", "height": 4, "width": 4} for n in (1, 2)]
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 2, 2]}
    texts = {
        "saved/dataset_dict.json": '{"splits": ["validation"]}',
        "saved/validation/state.json": '{"_data_files": [{"filename": "data.arrow"}]}',
        "iris.data": "5.1,setosa\n4.9,setosa\n",
        "spark.csv": 'n,text\n1,"a \\"b\\", c"\n2,d\n',
        "ratings.dat": "1::10::5\n2::11::3\n",
        "pairs.tsv": "n\ttext\n1\ta\n2\tb\tmore\n",
        "days.csv": "n,day\n1,31/12/2024\n2,01/01/2025\n",
        "squad.json": '{"version": 1, "data": [{"n": 1}, {"n": 2}]}',
        "train.fr": "un\r un\ndeux\n",
        "photos/metadata.jsonl": '{"file_name": "1.png", "n": 1}\n{"file_name": "2.png", "n": 2}\n',
        "coco/instances.json": json.dumps(
            {"images": images, "annotations": [box], "categories": [{"id": 1, "name": "a"}]}
        ),
        "genes.fasta": "AC GT",
    }
    others = ["scenes/images/1.txt", "scenes/images/2.txt", "commands/yes/1.wav", "commands/no/1.wav"]
    others += [
        f"aclImdb/{folder}/1.txt" for folder in ("train/neg", "train/pos", "train/unsup", "test/neg", "test/pos")
    ]
    tables = {"saved/validation/data.arrow": [1, 2], "titanic/train.csv": [1, 2], "imdb/train.csv": [1, 2]}
    tables |= {"imdb/test.csv": [3], "sales/year=2023/0.parquet": [1], "sales/year=2024/0.parquet": [2]}
    put(texts | tables | dict.fromkeys(others, "a") | {f"{name}.png": picture.getvalue() for name in pictures}, ".")
    shutil.make_archive("titanic", "zip", "titanic")
    fl.write(TWO, "reviews/a.jsonl.gz")
    fl.write({"input_ids": [[1], [2, 3]]}, "corpus.bin")
    np.savez("mnist.npz", **TWO)
    for shard in range(3):
        with tarfile.open(f"shard-{shard:03}.tar", "w") as archive:
            for suffix in ("png", "cls") if shard else ():
                member = tarfile.TarInfo(f"{shard}.{suffix}")
                member.size = 1
                archive.addfile(member, io.BytesIO(b"1"))


def test_every_line_gives_its_two_rows(put):
    make_files(put)
    table = PAGE.read_text(encoding="utf-8").split("\n\n")[2].splitlines()[2:]
    names = {"fl": fl, "datetime": datetime, "parse": parse, "file": dict.fromkeys("xy", np.arange(2))}
    calls = [re.search(r"`(fl\..*)` \|$", line)[1] for line in table]
    assert len(calls) > 20
    assert {call: len(list(eval(call, names))) for call in calls} == dict.fromkeys(calls, 2)
