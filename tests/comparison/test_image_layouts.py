"""The same rows, splits and labels as the libraries whose layouts these are."""

import json
from pathlib import Path

import datasets
import numpy as np
import pytest
import torchvision
import webdataset
from PIL import Image
from pycocotools.coco import COCO

import feedline as fl
from feedline.image import Decode, Pipeline

pytestmark = pytest.mark.filterwarnings("error::UserWarning:feedline", f"error::UserWarning:{__name__}")

RNG = np.random.default_rng(0)


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(RNG.integers(0, 256, (*RNG.integers(4, 20, 2), 3), np.uint8)).save(path)


def decoded(rows):
    return [{**row, "image": row["image"].tolist()} for row in rows.map(Pipeline("image", Decode()))]


def hugging_faces(root, tmp_path):
    splits = datasets.load_dataset("imagefolder", data_dir=str(root), cache_dir=str(tmp_path / "hf"))
    return splits, {
        name: [{**row, "image": np.asarray(row["image"]).tolist()} for row in splits[name]] for name in splits
    }


def test_splits_and_labels_are_those_of_datasets(tmp_path):
    for split, classes in {"train": "cat Dog eel", "val": "cat ant", "test": "eel"}.items():
        for name in classes.split():
            for number in range(3):
                picture(tmp_path / "root" / split / name / f"{number}.png")
    splits, expected = hugging_faces(tmp_path / "root", tmp_path)
    assert set(expected) == {"train", "validation", "test"}
    for split, rows in expected.items():
        ours = fl.read(tmp_path / "root", split=split)
        assert ours.classes["label"] == splits[split].features["label"].names
        assert decoded(ours) == rows


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_metadata_gives_the_rows_of_datasets(tmp_path, suffix):
    for split in "train", "test":
        records = [{"file_name": f"images/{n}.png", "text": f'a "{split}", {n}', "score": n / 2} for n in (2, 0, 11, 1)]
        for record in records:
            picture(tmp_path / "root" / split / record["file_name"])
        table = datasets.Dataset.from_list(records)
        getattr(table, f"to_{suffix.removesuffix('l')}")(tmp_path / "root" / split / f"metadata.{suffix}")
    _, expected = hugging_faces(tmp_path / "root", tmp_path)
    assert {split: decoded(fl.read(tmp_path / "root", split=split)) for split in ("train", "test")} == expected


def test_rows_and_labels_are_those_of_torchvision(tmp_path):
    for name in "b/2.png", "b/10.jpg", "B/1.bmp", "a b/sub/1.PNG", "a/1.webp", "train/1.png", "é/1.tif":
        picture(tmp_path / "train" / name)
    picture(tmp_path / "val" / "b" / "1.png")
    (tmp_path / "train" / "a" / "notes.txt").write_text("no image")
    theirs = torchvision.datasets.ImageFolder(tmp_path / "train")
    format = fl.ImageFolder(path=True, sizes=True)
    for ours in fl.read(tmp_path / "train", format), fl.read(tmp_path, format, split="train"):
        assert ours.classes["label"] == theirs.classes
        assert [(row["path"], row["label"]) for row in ours] == theirs.samples
        assert [(row["width"], row["height"]) for row in ours] == [image.size for image, _ in theirs]
        assert [row["image"] for row in decoded(ours)] == [np.asarray(image).tolist() for image, _ in theirs]


@pytest.mark.parametrize("how", [fl.read, fl.stream])
def test_typed_columns_are_those_of_webdataset(tmp_path, how):
    with webdataset.ShardWriter(str(tmp_path / "a-%02d.tar"), maxcount=4, verbose=0) as writer:
        for n in range(10):
            image = RNG.integers(0, 256, (8, 9, 3), np.uint8)
            sample = {"cls": n, "txt": f"café {n}\n", "json": {"n": [n, None]}, "npy": image}
            writer.write({"__key__": f"d/{n}", ["jpg", "png"][n % 2]: image, **sample})
    source = str(tmp_path / "a-{00..02}.tar")
    theirs = webdataset.WebDataset(source, shardshuffle=False).decode("rgb8")
    theirs = theirs.to_tuple("__key__", "jpg;jpeg;png", "cls", "txt", "json")
    columns = {"image": "jpg;jpeg;png", "label": ("cls", int), "caption": ("txt", str), "meta": ("json", object)}
    ours = [list(row.values()) for row in decoded(how(source, fl.Tar(columns=columns)))]
    assert len(ours) == 10
    assert ours == [[key, image.tolist(), *rest] for key, image, *rest in theirs]


def test_boxes_are_those_of_pycocotools(tmp_path):
    ids = RNG.permutation(100)[:20].tolist()
    images = [{"id": id, "file_name": f"{id}.png", "height": id + 1, "width": id + 2} for id in ids]
    for image in images:
        picture(tmp_path / "images" / image["file_name"])
    annotations = [
        {
            "id": number,
            "image_id": int(RNG.choice(ids[:15])),
            "category_id": int(RNG.choice([1, 5, 90])),
            "bbox": (RNG.random(4) * 300).round(2).tolist(),
            "area": RNG.random() * 1000,
            "iscrowd": number % 2,
            "segmentation": [[0, 0, 1, 1, 0, 1]],
        }
        for number in range(70)
    ]
    categories = [{"id": id, "name": f"kind {id}"} for id in (90, 1, 5, 7)]
    path = tmp_path / "instances.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    theirs, ours = COCO(path), fl.read(path, fl.COCO(tmp_path / "images"))
    assert ours.column("image_id").tolist() == theirs.getImgIds()
    named = {id: name for id, name in enumerate(ours.classes["labels"]) if name}
    assert named == {id: category["name"] for id, category in theirs.cats.items()}
    for row in ours:
        image, own = theirs.imgs[row["image_id"]], theirs.loadAnns(theirs.getAnnIds(row["image_id"]))
        assert row["image"] == Path(tmp_path, "images", image["file_name"]).read_bytes()
        assert (row["height"], row["width"]) == (image["height"], image["width"])
        for name, key in ("labels", "category_id"), ("area", "area"), ("iscrowd", "iscrowd"):
            assert row[name].tolist() == [each[key] for each in own]
        corners = [[x, y, x + width, y + height] for x, y, width, height in (each["bbox"] for each in own)]
        assert row["boxes"].tolist() == np.float32(corners).tolist()
