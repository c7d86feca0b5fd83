"""Folders and zips that hold files of two kinds, with splits or classes."""

import json
import re
import shutil

import pytest

import feedline as fl

PICTURES = dict.fromkeys(["train/1.jpg", "train/2.jpg", "test/3.jpg"], b"picture")
LISTED = "file_name,n\ntrain/1.jpg,1\ntrain/2.jpg,2\ntest/3.jpg,3\n"
WINDOWS = dict.fromkeys(["train/Thumbs.db", "test/Thumbs.db", "train/desktop.ini", "desktop.ini"], "x")


@pytest.mark.parametrize("zipped", [False, True])
def test_a_split_of_images_that_one_metadata_file_describes(put, source, zipped):
    root = put(PICTURES | WINDOWS | {"metadata.csv": LISTED})
    root = shutil.make_archive("z", "zip", root) if zipped else root
    assert list(source(root, split="test")) == [{"image": b"picture", "n": 3}]


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_table_of_no_split_beside_split_pictures(put, split):
    with pytest.raises(fl.DataError, match=r'"labels\.csv" is of no split') as caught:
        fl.read(put(PICTURES | {"labels.csv": LISTED}), split=split)
    assert len(eval(re.search(r"fl\.read.*\)(?=\. For)", str(caught.value))[0])) == {"train": 2, "test": 1}[split]


def test_class_folders_of_texts_are_not_read_as_lines_in_silence(put):
    root = put({f"{split}/{name}/{n}.txt": "a\nb\n" for split in ("train", "test") for name in "xy" for n in range(20)})
    with pytest.warns(UserWarning, match=r"no label.*\['x', 'y'\].*TextFolder\(\).*Lines\(\)"):
        assert len(fl.read(root, split="test")) == 80
    assert [len(fl.read(root, format, split="test")) for format in (fl.TextFolder(), fl.Lines())] == [40, 80]
    assert len(fl.read(put({f"{name}/{n}.txt": "a" * 20_000 for name in "xy" for n in range(20)}, "books"))) == 40


def test_roboflows_annotations_are_advised_by_their_glob(put):
    document = json.dumps({"images": [{"id": 1, "file_name": "3.jpg", "height": 4, "width": 4}]})
    root = put(PICTURES | {"test/_annotations.coco.json": document}, "root")
    with pytest.raises(fl.DataError, match="no JSON file of annotations") as caught:
        fl.read(root, fl.COCO(root), split="test")
    assert len(fl.read(re.search('"(root/.*)"', str(caught.value))[1], fl.COCO(root), split="test")) == 1
