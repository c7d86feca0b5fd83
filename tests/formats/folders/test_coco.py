import copy
import gzip
import json
import pickle

import numpy as np
import pytest

import feedline as fl
from tests.batches import run_ranks

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

DOCUMENT = {
    "images": [{"id": id, "file_name": f"{id}.jpg", "height": 40, "width": 60.0} for id in (9, 4, 7)],
    "annotations": [
        {"image_id": 7, "category_id": 3, "bbox": [1, 2, 3.5, 4], "area": 9.1, "iscrowd": 1, "segmentation": {}},
        {"image_id": 9, "category_id": 1, "bbox": [0, 0, 2, 3]},
        {"image_id": 7, "category_id": 1, "bbox": [5, 5, 1, 1], "iscrowd": False, "segmentation": [[1, 2]]},
    ],
    "categories": [{"id": 3, "name": "café"}, {"id": 1, "name": "cat"}],
}


@pytest.fixture
def coco(write, tmp_path):
    """Writes the document, after `change` has had it, and gives the arguments that read it."""

    def coco(change=lambda document: None, encoding="utf-8"):
        change(document := copy.deepcopy(DOCUMENT))
        for id in 9, 4, 7:
            write(f"val2017/{id}.jpg", f"val {id}")
        text = json.dumps(document, indent=1, ensure_ascii=False).encode(encoding)
        return write("annotations/instances_val2017.json", text), fl.COCO(tmp_path / "val2017")

    return coco


@pytest.mark.parametrize("how", [fl.read, fl.stream])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_row_is_an_image_with_its_boxes(coco, plain, how, encoding):
    rows = pickle.loads(pickle.dumps(how(*coco(encoding=encoding))))
    names = ["image", "image_id", "height", "width", "boxes", "labels", "area", "iscrowd"]
    assert rows.columns == names
    assert [list(row.values()) for row in plain(rows)] == [
        [b"val 9", 9, 40, 60, [[0, 0, 2, 3]], [1], [6], [0]],
        [b"val 4", 4, 40, 60, [], [], [], []],
        [b"val 7", 7, 40, 60, [[1, 2, 4.5, 6], [5, 5, 6, 6]], [3, 1], [9.1, 1], [1, 0]],
    ]
    assert rows.classes == {"labels": [None, "cat", None, "café"]}
    boxes = [batch["boxes"] for batch in fl.DataLoader(rows, 1)]
    assert {(type(each), each.values.dtype, each.values.shape[1]) for each in boxes} == {(fl.Ragged, np.dtype("f4"), 4)}


def test_a_split_chooses_the_annotations_and_the_folder_of_images(coco, write, tmp_path):
    write("annotations/instances_train2017.json", json.dumps({"images": DOCUMENT["images"][:1]}))
    write("train2017/9.jpg", "train 9")
    folder = coco()[0].parent
    assert fl.read(folder, fl.COCO(tmp_path), split="validation")[0]["image"] == b"val 9"
    assert fl.read(folder, fl.COCO(tmp_path), split="train")[0]["boxes"].shape == (0, 4)
    with pytest.warns(UserWarning, match="read as one"):
        assert fl.read(folder, fl.COCO(tmp_path)).column("image") == [b"train 9", b"val 9", b"val 4", b"val 7"]
    with pytest.raises(fl.DataError, match=r'its images, such as "9.jpg", are not in .*COCO\(images\)'):
        fl.read(folder, fl.COCO(folder), split="val")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shard_by", ["rows", "files"])
def test_a_stream_resumes(coco, shard_by):
    source = coco()

    def make(shard):
        return fl.DataLoader(fl.stream(*source), 2, shuffle=True, shard=shard, shard_by=shard_by)

    steps, states = run_ranks(make, 1)
    rest, _ = run_ranks(make, 1, states[0])
    assert sorted(id for step in steps[:1] + rest for batch in step for id in batch["image_id"]) == [4, 7, 9]


@pytest.mark.parametrize(
    ("key", "change", "said"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, "annotation 2: expected a .bbox"),
        ("annotations", {"category_id": -1}, "annotation 2: expected a .bbox"),
        ("images", {"height": None}, "image 2: expected a .height"),
        ("images", {"file_name": "../annotations/instances_val2017.json"}, "image 2: .*inside the images' folder"),
        ("images", {"file_name": "gone.jpg"}, "gone.jpg.*cannot be read"),
    ],
)
def test_a_faulty_record_spoils_only_its_image(coco, key, change, said):
    with pytest.warns(UserWarning, match=said):
        ds = fl.read(*coco(lambda document: document[key][2].update(change)), on_error="skip")
    assert ds.column("image_id").tolist() == [9, 4]


def test_annotations_of_unknown_images_or_categories_are_warned_of(coco):
    with pytest.warns(UserWarning, match="does not list are left out: 1"):
        assert fl.read(*coco(lambda document: document["images"].pop(0))).column("labels").tolist() == [[], [3, 1]]
    with pytest.warns(UserWarning, match=r"lack the ids \[3\]"):
        assert fl.read(*coco(lambda document: document["categories"].pop(0))).classes["labels"] == [
            None,
            "cat",
            None,
            None,
        ]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda document: document.pop("images"), 'lists no "images"'),
        (lambda document: document["images"][1].update(id=9), "image 1: its id is 9"),
        (lambda document: document["categories"][0].update(id=1), "the category 1 is both"),
        (lambda document: document["categories"][0].update(id=2**40), "at most 16,777,216"),
        (lambda document: document.update(annotations={"a": 1}), "not a list of objects"),
    ],
)
def test_a_file_that_is_wrong_as_a_whole_is_refused(coco, change, said):
    with pytest.raises(fl.DataError, match=said):
        fl.read(*coco(change))


def test_captions_are_refused_with_the_call_that_reads_them(coco):
    path, format = coco(lambda document: document.update(annotations=[{"image_id": 9, "caption": "a cat"}]))
    with pytest.raises(fl.DataError, match=r'JSONL\(field="annotations"\)'):
        fl.read(path, format)
    assert fl.read(path, fl.JSONL(field="annotations"))[0]["caption"] == "a cat"


def test_only_a_compressed_file_has_a_limit_on_its_size(coco, write, monkeypatch):
    path, format = coco()
    packed = write("a.json.gz", gzip.compress(path.read_bytes()))
    assert len(fl.read(packed, format)) == 3
    monkeypatch.setattr("feedline.formats.folders.coco.MAX_UNPACKED_BYTES", 100)
    with pytest.raises(fl.DataError, match="Unpack it first"):
        fl.read(packed, format)
    assert len(fl.read(path, format)) == 3
